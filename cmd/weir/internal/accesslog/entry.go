// Package accesslog reads web servers' access logs as one stream of requests in
// the order of their arrival, in bounded memory.
//
// It knows the common and combined formats, and the JSON lines of nginx and
// Caddy. The format is decided line by line.
package accesslog

import (
	"errors"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

// An Entry is one logged request.
type Entry struct {
	// Start is when the request arrived: the logged time, less Duration if the
	// time is Precise. nginx and Caddy log the time at which a request ends.
	Start    time.Time
	Precise  bool // the logged time has fractions of a second
	Duration time.Duration
	Timed    bool // the line has a duration, which may be zero

	// Peer is the other end of the connection, or the zero Addr on a Unix
	// socket. Forwarded is the client header, if the line has it.
	Peer      netip.Addr
	Forwarded string

	Method, Host, Target string
	BodyBytes            int64 // 0 if unknown
	Status               int   // 0 if unknown
}

// errNoRequest marks a well-formed line about something that was not an HTTP
// request, such as a TLS handshake on a plain port. No handler ever sees one.
var errNoRequest = errors.New("not an HTTP request")

// parse reads one line. header names the client header to look for.
func parse(line, header string) (Entry, error) {
	if strings.HasPrefix(line, "{") {
		return parseJSON(line, header)
	}
	if line == "[" || strings.HasPrefix(line, "[{") {
		return Entry{}, errors.New("this is a JSON array; want one object on each line, as from jq -c '.[]'")
	}
	return parseText(line, header)
}

func (e *Entry) setPeer(text string) error {
	if text == "@" || strings.HasPrefix(text, "unix:") {
		return nil
	}
	addr, err := netip.ParseAddr(text)
	if err != nil {
		withPort, err := netip.ParseAddrPort(text)
		if err != nil {
			return errors.New("the client is not an IP address; log addresses, not host names")
		}
		addr = withPort.Addr()
	}
	e.Peer = addr
	return nil
}

// setRequestLine reads "GET /path HTTP/1.1". The target may hold spaces.
func (e *Entry) setRequestLine(line string) error {
	method, target, _ := strings.Cut(line, " ")
	if i := strings.LastIndex(target, " HTTP/"); i >= 0 {
		target = target[:i]
	}
	return e.setRequest(method, strings.TrimSpace(target))
}

func (e *Entry) setRequest(method, target string) error {
	if method == "" || target == "" || strings.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_") != "" {
		return errNoRequest
	}
	e.Method = method
	e.Target, _, _ = strings.Cut(target, "?") // no route depends on the query
	return nil
}

func (e *Entry) setStatus(text string) error {
	if text == "" || text == "-" {
		return nil
	}
	status, err := strconv.ParseUint(strings.TrimSuffix(text, ".0"), 10, 16)
	if err != nil || status > 999 {
		return errors.New("the status is not a number from 0 to 999")
	}
	e.Status = int(status)
	return nil
}

// setDuration reads seconds, or a duration with its unit. It ignores anything
// else, and more than a week.
func (e *Entry) setDuration(text string) {
	if strings.Trim(text, "0123456789.e-") == "" {
		seconds, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return
		}
		text = strconv.FormatFloat(seconds, 'f', 9, 64) + "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || d > 7*24*time.Hour {
		return
	}
	if e.Duration, e.Timed = d, true; e.Precise {
		e.Start = e.Start.Add(-d)
	}
}

// layouts are tried in order. Go accepts a fraction after the seconds of each.
var layouts = []string{
	"_2/Jan/2006:15:04:05 -0700",
	time.RFC3339,
	"2006-01-02T15:04:05Z0700",
	"2006-01-02 15:04:05Z07:00",
	"2006-01-02 15:04:05 -0700",
	"2006-01-02T15:04:05",
	"2006-01-02 15:04:05",
	"2006/01/02 15:04:05",
	"_2/Jan/2006:15:04:05",
}

var errTime = errors.New("the time is not in a known form, such as 10/Oct/2025:13:55:36 +0000, RFC 3339 or Unix time")

// setTime takes a time with no zone as UTC.
func (e *Entry) setTime(text string) error {
	t, ok := unixTime(text)
	for i := 0; !ok && i < len(layouts); i++ {
		var err error
		t, err = time.Parse(layouts[i], text)
		ok = err == nil
	}
	if !ok {
		return errTime
	}
	// A guard's clock spans 100 years.
	if year := t.UTC().Year(); year < 1990 || year > 2088 {
		return errors.New("the time is before 1990 or after 2088")
	}
	e.Start, e.Precise = t.UTC(), t.Nanosecond() != 0 || strings.Contains(text, ".")
	return nil
}

// unixTime reads seconds since 1970, or by their number of digits, milli-,
// micro- or nanoseconds.
func unixTime(text string) (time.Time, bool) {
	if strings.Trim(text, "0123456789.") != "" {
		return time.Time{}, false
	}
	whole, fraction, _ := strings.Cut(text, ".")
	n := min(len(whole), 10)
	if len(whole) > 19 || (len(whole)-n)%3 != 0 {
		return time.Time{}, false
	}
	seconds, err1 := strconv.ParseInt(whole[:n], 10, 64)
	nanos, err2 := strconv.ParseInt((whole[n:] + fraction + "000000000")[:9], 10, 64)
	return time.Unix(seconds, nanos), err1 == nil && err2 == nil
}
