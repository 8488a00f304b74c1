// Package proof runs the built weir command as its users do. Its tests run the files in
// examples/sidecar. Its benchmarks, which are `make proxy-proof`, set the proxy beside
// nginx and fail where it misses a goal. All need Linux.
package proof
