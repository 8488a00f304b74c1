// Package accesslog reads the access logs of web servers and load balancers as
// one stream of requests in the order of their arrival, in bounded memory.
//
// The known formats are the rows of one table, and the format is decided line
// by line. No error quotes a line.
package accesslog

import (
	"errors"
	"net/netip"
	"strings"
	"time"
)

// An Entry is one logged request.
type Entry struct {
	// Start is when the request arrived. Where a log has the time at which it
	// ended, that is the logged time, less Duration if the time is Precise.
	Start    time.Time
	Duration time.Duration
	Precise  bool // the logged time has fractions of a second
	Timed    bool // the line has a duration, which may be zero

	// Peer is the other end of the connection, or the zero Addr on a Unix
	// socket. Forwarded is the client header, if the line has it.
	Peer      netip.Addr
	Forwarded string

	Method, Host  string
	Target, Query string   // before and after the "?"
	User          string   // of basic authentication
	Headers       []string // the values of Options.Headers, or nil if the line has none
	BodyBytes     int64    // 0 if unknown
	Status        int      // 0 if unknown
}

var (
	// errNoRequest marks a well-formed line about something that was not an HTTP
	// request, such as a TLS handshake on a plain port. No handler ever sees one.
	errNoRequest = errors.New("not an HTTP request")

	// errDirective marks a line that describes its log.
	errDirective = errors.New("a directive or a comment")
)

func (e *Entry) setPeer(text string) error {
	var ok bool
	e.Peer, ok = readPeer(text)
	if !ok {
		return errors.New("the client is not an IP address; log addresses, not host names")
	}
	return nil
}

// readPeer reads an address with or without a port, or a Unix socket.
func readPeer(text string) (_ netip.Addr, ok bool) {
	if text == "@" || strings.HasPrefix(text, "unix:") {
		return netip.Addr{}, true
	}
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	if strings.HasPrefix(text, "[") || strings.Count(text, ":") == 1 {
		withPort, err := netip.ParseAddrPort(text)
		return withPort.Addr(), err == nil
	}
	addr, err := netip.ParseAddr(text)
	return addr, err == nil
}

// trimPort removes the port from a peer that is known to have one.
func trimPort(peer string) string {
	if i := strings.LastIndexByte(peer, ':'); i >= 0 && !strings.HasPrefix(peer, "unix:") {
		return peer[:i]
	}
	return peer
}

// setRequestLine reads "GET /path HTTP/1.1". The target may hold spaces.
func (e *Entry) setRequestLine(line string) error {
	method, target, _ := strings.Cut(line, " ")
	if i := strings.LastIndexByte(target, ' '); i >= 0 && strings.HasPrefix(target[i:], " HTTP/") {
		target = target[:i]
	}
	return e.setRequest(method, strings.TrimSpace(target))
}

func (e *Entry) setRequest(method, target string) error {
	if method == "" || method == "-" || target == "" {
		return errNoRequest
	}
	for _, c := range []byte(method) {
		if (c < 'A' || c > 'Z') && c != '-' && c != '_' {
			return errNoRequest
		}
	}
	e.Method = method
	e.Target, e.Query, _ = strings.Cut(target, "?")
	return nil
}
