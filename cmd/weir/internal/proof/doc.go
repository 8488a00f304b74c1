// Package proof runs the built weir command as its users do. Its tests run the files in
// examples/sidecar. Its benchmarks, which are `make proxy-proof`, set the proxy beside
// nginx, and fail on a wrong answer, a lost request or too much memory. All need Linux.
//
// In the benchmarks weir has no policy, and gunicorn 4 sync workers. nginx has one worker,
// pooled connections, the usual map for Upgrade, no response buffering and no limit on
// bodies; the rest is at its defaults. In the protocol cases both proxies have an upstream
// timeout of 2 s, except for gRPC. In the restarts a request is 10 ms of work.
package proof
