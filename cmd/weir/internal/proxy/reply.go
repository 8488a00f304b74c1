package proxy

import (
	"bufio"
	"net"
	"net/http"
	"time"

	"github.com/weir/weir/httpguard"
)

// A failure is why the upstream gave no answer.
type failure string

// A reply is the outermost writer of a response, and notes what was sent.
type reply struct {
	http.ResponseWriter
	server  *Server
	request *http.Request

	status  int // 0 until the final header
	sent    int64
	refusal *httpguard.Refusal // nil unless weir has refused the request
	failure failure
}

// front returns the handler that gives each request its reply.
func (s *Server) front(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		own := &reply{ResponseWriter: w, server: s, request: r}
		if s.access != nil {
			defer s.logAccess(r, time.Now(), own)
		}
		next.ServeHTTP(own, r)
	})
}

// replyOf finds the reply under the guard's writers.
func replyOf(w http.ResponseWriter) *reply {
	for {
		if own, ok := w.(*reply); ok {
			return own
		}
		w = w.(interface{ Unwrap() http.ResponseWriter }).Unwrap()
	}
}

func noteRefusal(w http.ResponseWriter, _ *http.Request, refusal httpguard.Refusal) {
	replyOf(w).refusal = &refusal
}

func (w *reply) WriteHeader(status int) {
	if status < http.StatusOK {
		if w.request.ProtoAtLeast(1, 1) { // HTTP/1.0 would take it for the response
			w.ResponseWriter.WriteHeader(status)
		}
		return
	}
	w.status = status
	if w.server.leaving.Load() {
		// The client moves on between requests, when that can lose none.
		w.Header().Set("Connection", "close")
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *reply) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p)
	w.sent += int64(n)
	return n, err
}

func (w *reply) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.status = http.StatusSwitchingProtocols
	}
	return conn, buffered, err
}

func (w *reply) Unwrap() http.ResponseWriter { return w.ResponseWriter }
