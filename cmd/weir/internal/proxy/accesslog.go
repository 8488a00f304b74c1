package proxy

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"
)

// An accessLog has a line of JSON for each request that has ended. Its keys are
// nginx's where it has one, so that weir replay and other tools know them.
type accessLog struct {
	out  *log.Logger
	path string   // or - for standard output
	file *os.File // nil unless the log has opened one
}

type accessLine struct {
	Start    string            `json:"start_time"`
	Peer     string            `json:"remote_addr"`
	Client   string            `json:"client"`
	Headers  map[string]string `json:"headers,omitempty"` // only the client header, from a trusted proxy
	Method   string            `json:"method"`
	Host     string            `json:"host"`
	URI      string            `json:"uri"`
	Protocol string            `json:"protocol"`
	Length   int64             `json:"content_length,omitempty"`
	Status   int               `json:"status"`
	Sent     int64             `json:"body_bytes_sent"`
	Duration float64           `json:"duration_ms"`
	Route    string            `json:"route,omitempty"`
	Refused  string            `json:"refused,omitempty"`
	Limit    string            `json:"limit,omitempty"`
	Upstream string            `json:"upstream_error,omitempty"`
}

func (s *Server) openAccessLog() error {
	s.access = &accessLog{out: log.New(s.settings.Stdout, "", 0), path: s.settings.AccessLog}
	s.closers = append(s.closers, func() {
		s.access.out.SetOutput(io.Discard)
		s.access.file.Close()
	})
	return s.access.reopen()
}

// reopen starts on whatever file now has the log's name, as after a rotation. If it
// fails, the log stays where it was.
func (l *accessLog) reopen() error {
	if l == nil || l.path == "-" {
		return nil
	}
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640) //nolint:gosec // a log shipper may be in the group
	if err != nil {
		return fmt.Errorf("--access-log: %w", err)
	}
	l.out.SetOutput(file)
	l.file.Close()
	l.file = file
	return nil
}

// logAccess writes the line of r, which began at the given time and has had its reply.
func (s *Server) logAccess(r *http.Request, began time.Time, w *reply) {
	peers := s.peers.Load()
	peer, trusted := peers.peer(r.RemoteAddr)
	line := accessLine{
		Start: began.UTC().Format("2006-01-02T15:04:05.000000Z"), Duration: float64(time.Since(began).Microseconds()) / 1000,
		Peer: peer.String(), Client: s.guard.Client(r).String(),
		Method: r.Method, Host: r.Host, URI: r.RequestURI, Protocol: r.Proto, Length: max(r.ContentLength, 0),
		Status: w.status, Sent: w.sent, Route: s.guard.Match(r), Upstream: string(w.failure),
	}
	if values := r.Header[peers.header]; trusted && values != nil {
		line.Headers = map[string]string{peers.header: strings.Join(values, ", ")}
	}
	if w.refusal != nil {
		line.Refused, line.Limit = w.refusal.Reason.String(), w.refusal.Limit
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(&line) // it has only strings and finite numbers
	if err := s.access.out.Output(0, text.String()); err != nil {
		s.errorLog.Printf("the access log lost a line: %v", err)
	}
}
