// An upstream for the proofs: node server.js HOST:PORT
const http = require("node:http");

let stopping = false;

const paths = {
  "/": (req, res) => res.end("hello"),
  "/count": (req, res) => {
    let bytes = 0;
    req.on("data", (part) => (bytes += part.length));
    req.on("end", () => res.end(String(bytes)));
  },
  "/work": (req, res) => {
    req.resume();
    setTimeout(() => {
      if (stopping) res.setHeader("Connection", "close");
      res.end("hello");
    }, 10);
  },
  "/slow": (req, res) => setTimeout(() => res.end("hello"), 3000),
  "/late": (req, res) => setTimeout(() => res.end("hello"), 200),
  "/hints": (req, res) => res.writeEarlyHints({ link: "</a.css>; rel=preload" }, () => res.end("hello")),
  "/refuse": (req, res) => res.writeHead(413, { Connection: "close" }).end("no"),
  "/trailer": (req, res) => {
    res.writeHead(200, { Trailer: "Sum" }).write("hello");
    res.addTrailers({ Sum: "5" });
    res.end();
  },
  "/parts": (req, res) => res.write("hel", () => res.end("lo")),
  "/events": (req, res) => res.writeHead(200, { "Content-Type": "text/event-stream" }).write("data: 1\n\n"),
  "/close": (req) => req.socket.destroy(),
  "/cut": (req, res) => res.write("hel", () => req.socket.destroy()),
  "/stall": () => {},
};

const server = http.createServer((req, res) => paths[req.url](req, res));
server.on("upgrade", (req, socket) => {
  socket.write("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + req.headers.upgrade + "\r\n\r\n");
  socket.on("error", () => {}).pipe(socket);
});
process.on("SIGTERM", () => {
  stopping = true;
  server.close();
});
const [host, port] = process.argv[2].split(":");
server.listen({ host, port, backlog: 4096 });
