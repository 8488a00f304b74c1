// Package tcpguard decides which connections a [net.Listener] hands to the
// application.
//
// A [Guard] limits the rate of new connections and the number of live ones, by
// address, by network and in all. It closes the connections that it refuses, so
// a refusal is never an error from Accept. It can also learn the real client
// from a PROXY protocol header, judge a connection's first bytes, pace accepts,
// and close connections that have stopped making progress.
//
// [Identify], [Fail], [Succeed], [Hint] and [Context] reach an admitted
// connection's ticket, also through wrappers such as a [crypto/tls.Conn].
package tcpguard
