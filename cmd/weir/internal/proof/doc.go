// Package proof runs the built weir command as its users do. Its tests run the files in
// examples/sidecar. Its benchmarks, which are `make proxy-proof`, set the proxy beside
// nginx, and fail on a wrong answer, a lost request or too much memory. All need Linux.
package proof
