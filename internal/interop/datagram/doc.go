// Package datagram runs udpguard under real QUIC, DNS and TURN servers, and
// measures it against plain sockets.
package datagram
