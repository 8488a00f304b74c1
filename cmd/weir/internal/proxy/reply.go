package proxy

import (
	"bufio"
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
)

// A reply is the outermost writer of a response. It puts the response in terms that the
// client knows, and notes what was sent.
type reply struct {
	http.ResponseWriter
	server  *Server
	request *http.Request
	conn    *clientConn
	hold    hold

	// work is the request's context, except that it outlives a hang-up.
	work context.Context
	stop context.CancelCauseFunc

	status  int // 0 until the final header
	sent    int64
	isOwn   bool               // the response is weir's, and not the upstream's
	refusal *httpguard.Refusal // nil unless weir has refused the request
	failure failure
}

var errEnded = errors.New("the proxy has ended the request")

// front returns the handler that gives each request its reply and its place in the room.
func (s *Server) front(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		own := &reply{ResponseWriter: w, server: s, request: r, conn: r.Context().Value(connKey{}).(*clientConn)}
		if s.access != nil {
			defer s.logAccess(r, time.Now(), own)
		}
		if r.ProtoMajor == 1 {
			own.conn.beginHTTP1()
		}
		fields, size := measureHeader(r)
		if fields > mostFields {
			own.refuse(httpguard.Refusal{Status: http.StatusRequestHeaderFieldsTooLarge, Reason: admission.TooLarge})
			return
		}
		own.work, own.stop = context.WithCancelCause(context.WithoutCancel(r.Context()))
		defer own.stop(nil)
		own.hold = hold{use: working, cost: max(requestBytes+int64(fields*fieldBytes+2*size), s.room.descriptor), end: own.end}
		if !s.room.enter(&own.hold, s.guard.Client(r)) {
			w.Header().Set("Retry-After", "1")
			own.refuse(httpguard.Refusal{Status: http.StatusServiceUnavailable, Reason: admission.Overloaded, RetryAfter: time.Second})
			return
		}
		defer s.room.leave(&own.hold)
		next.ServeHTTP(own, r)
	})
}

func measureHeader(r *http.Request) (fields, size int) {
	size = len(r.RequestURI)
	for name, values := range r.Header {
		fields, size = fields+len(values), size+len(name)
		for _, value := range values {
			size += len(value)
		}
	}
	return fields, size
}

// end stops the request, from any goroutine.
func (w *reply) end() {
	w.stop(errEnded)
	if w.request.ProtoMajor == 1 {
		w.conn.closeNow() // it may be waiting for the client
	}
}

// refuse answers a request that the guard has not seen.
func (w *reply) refuse(refusal httpguard.Refusal) {
	w.refusal, w.isOwn = &refusal, true
	if w.request.ProtoMajor == 1 {
		w.Header().Set("Connection", "close")
		_ = http.NewResponseController(w).SetReadDeadline(time.Now()) // or the server would wait for the body
	}
	answerItself(w, refusal.Status, http.StatusText(refusal.Status))
}

// answerItself writes an error of the proxy's own to w, which is or wraps a reply.
func answerItself(w http.ResponseWriter, status int, text string) {
	replyOf(w).isOwn = true
	w.Header().Set("Cache-Control", "no-store")
	http.Error(w, text, status)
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
	own := replyOf(w)
	own.refusal, own.isOwn = &refusal, true
}

func (w *reply) isGRPCStatus() bool { return w.isOwn && isGRPC(w.request) }

func (w *reply) WriteHeader(status int) {
	r, h := w.request, w.Header()
	if status < http.StatusOK {
		// HTTP/1.0 would take it for the response. The server sends its own 100 when the
		// body is first read, and the upstream's could make a second.
		if r.ProtoAtLeast(1, 1) && status != http.StatusContinue {
			w.ResponseWriter.WriteHeader(status)
		}
		return
	}
	w.status = status
	if r.ProtoMajor == 1 && r.ContentLength != 0 && h.Get("Connection") == "close" {
		w.conn.lingers.Store(true)
	}
	if w.server.leaving.Load() {
		h.Set("Connection", "close") // the client moves on between requests, when that can lose none
	}
	if w.isGRPCStatus() {
		setGRPCStatus(h, r, status, w.refusal)
		status = http.StatusOK
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *reply) Write(p []byte) (int, error) {
	if w.isGRPCStatus() {
		return len(p), nil
	}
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
