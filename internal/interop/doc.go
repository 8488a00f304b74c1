// Package interop holds the benchmarks against other limiters and the tests
// with third-party routers, clients, proxies and test libraries. It is a module
// of its own so that weir's users never depend on those.
package interop
