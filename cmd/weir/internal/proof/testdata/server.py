"""An upstream for the proofs: gunicorn server:app"""

import os
import time


def cut():
    yield b"hel"
    os._exit(1)


def app(environ, start_response):
    path = environ["PATH_INFO"]
    if path == "/refuse":
        start_response("413 Content Too Large", [("Content-Length", "2")])
        return [b"no"]
    if path == "/close":
        os._exit(1)
    if path in ("/parts", "/cut"):
        start_response("200 OK", [])
        return cut() if path == "/cut" else iter([b"hel", b"lo"])
    received = environ["wsgi.input"].read()
    time.sleep({"/work": 0.01, "/late": 0.2, "/stall": 4}.get(path, 0))
    body = b"%d" % len(received) if path == "/count" else b"hello"
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]
