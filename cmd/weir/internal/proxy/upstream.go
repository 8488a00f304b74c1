package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/guard"
)

const (
	// A response that is still being sent this long after its header is a stream or a
	// download, and should not take a fixed cap's slot from short requests.
	streamAfter = time.Second

	bufferSize = 32 << 10
)

// An upstream passes admitted requests on to one server.
type upstream struct {
	server     *Server
	transports *transports
	buffers    buffers
}

func (u *upstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method == http.MethodConnect:
		answerItself(w, http.StatusNotImplemented, "this proxy opens no tunnels")
		return
	case !hasPlainPath(r.URL):
		answerItself(w, http.StatusBadRequest, "the request's target is not a path")
		return
	}
	x := &exchange{upstream: u, w: clientWriter{ResponseWriter: w}, reply: replyOf(w), in: r}
	x.begin()
	defer x.end()
	proxy := httputil.ReverseProxy{
		Rewrite: x.rewrite, ModifyResponse: x.respond, ErrorHandler: x.fail,
		Transport: x, BufferPool: &u.buffers, ErrorLog: u.server.errorLog,
	}
	defer func() {
		// After a failed write, ReverseProxy panics to drop the connection. But either
		// that is cut already, or a limit on bytes has put its refusal in place of the
		// response, and the client should get it.
		if x.w.failed {
			if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
				panic(cause)
			}
		}
	}()
	proxy.ServeHTTP(&x.w, r)
}

// A clientWriter notes whether a write has failed.
type clientWriter struct {
	http.ResponseWriter
	failed bool
}

func (w *clientWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p)
	w.failed = w.failed || err != nil
	return n, err
}

func (w *clientWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// hasPlainPath is false for a target whose path the guard and the upstream could
// disagree on: /login#x is one path to Go, and /login to most other servers.
func hasPlainPath(u *url.URL) bool { return u.Opaque == "" && !strings.Contains(u.RawPath, "#") }

func isWebSocket(r *http.Request) bool {
	return len(r.Header["Upgrade"]) == 1 && strings.EqualFold(r.Header["Upgrade"][0], "websocket") && r.ProtoAtLeast(1, 1)
}

// An exchange is one request and its response.
//
// A client's hang-up does not end it, since few servers stop working when their client
// goes: the request keeps its slots until the upstream has answered. Only gRPC, in which
// cancelling is part of the protocol, and streams that have begun, end with their client.
type exchange struct {
	*upstream
	w      clientWriter
	reply  *reply
	in     *http.Request
	ctx    context.Context // of the request to the upstream
	isGRPC bool

	hasOwnTimeout bool      // the policy has written one
	deadline      time.Time // a gRPC caller's, or zero

	try      try
	watchdog watchdog
	download download
	upload   *upload     // nil without a body
	release  *time.Timer // nil unless the response may turn out to be a stream
}

var errSilent = errors.New("silent for too long")

func (x *exchange) begin() {
	r := x.in
	x.ctx = context.WithValue(guard.TicketOf(r.Context()).Context(x.reply.work), tryKey{}, &x.try)
	x.isGRPC = isGRPC(r) && x.transports.to.Scheme != "http"
	times := x.server.timeouts.Load().of(r, x.server.guard)
	x.hasOwnTimeout = times.upstream != 0
	limit := times.forUpstream(x.isGRPC)
	if deadline, ok := r.Context().Deadline(); ok { // the guard's, on a health check that others wait for
		limit = min(limit, time.Until(deadline))
	}
	x.watchdog.start(limit, func() { x.reply.stop(errSilent) })
	if x.isGRPC {
		x.deadline, _ = grpcDeadline(r)
		x.watchdog.afterHangUp(r.Context(), 0)
	} else if x.watchdog.limit == never {
		x.watchdog.afterHangUp(r.Context(), defaultUpstreamTimeout)
	}
	if r.ContentLength != 0 {
		x.upload = newUpload(x.w.ResponseWriter, r, x)
		x.upload.patience = cmp.Or(x.server.settings.uploadPatience, uploadPatience)
		x.upload.unpaced = x.isGRPC || times.body > 0
		if !x.upload.http1 {
			context.AfterFunc(x.ctx, x.upload.abandon)
		}
	}
}

func (x *exchange) end() {
	x.watchdog.end()
	if x.upload != nil {
		x.upload.end()
	}
	if x.release != nil {
		x.release.Stop()
	}
}

// isOverdue reports whether a gRPC call is past its deadline, at which a server resets it.
func (x *exchange) isOverdue() bool { return !x.deadline.IsZero() && time.Now().After(x.deadline) }

func (x *exchange) awaitClient()    { x.watchdog.allowForHeader(never) }
func (x *exchange) resumeUpstream() { x.watchdog.allowForHeader(x.watchdog.limit) }

func (x *exchange) rewrite(p *httputil.ProxyRequest) {
	*p.Out = *p.Out.WithContext(x.ctx)
	out, to := p.Out, x.transports.to
	out.URL.Scheme, out.URL.Host, out.URL.User = strings.Replace(to.Scheme, "h2c", "http", 1), to.Host, nil
	out.URL.RawQuery = x.in.URL.RawQuery // ReverseProxy has dropped what it cannot parse
	if raw := out.URL.RawPath; raw != "" && raw != out.URL.EscapedPath() {
		// net/url would encode this path anew, but sends Opaque as it is. An Opaque
		// that starts with // is sent as an absolute URL, and so needs the host.
		out.URL.Opaque = raw
		if strings.HasPrefix(raw, "//") {
			out.URL.Opaque = "//" + cmp.Or(out.Host, to.Host) + raw
		}
	}
	if !isWebSocket(x.in) {
		// After an upgrade to h2c, say, the client's requests would pass unseen.
		delete(out.Header, "Upgrade")
		delete(out.Header, "Connection")
	}
	x.server.peers.Load().forward(x.in, out.Header)
	if x.upload != nil {
		x.upload.source, out.Body = out.Body, x.upload
		out.Trailer = x.in.Trailer // filled at the end of the body, so a copy would stay empty
	}
}

func (x *exchange) respond(res *http.Response) error {
	if x.upload != nil && x.upload.failure() != nil {
		return x.upload.failure() // the answer is to half a request
	}
	kind := res.Header["Content-Type"]
	if kind == nil {
		x.w.Header()["Content-Type"] = nil // or net/http would guess one
	}
	isEvents := kind != nil && strings.HasPrefix(strings.ToLower(kind[0]), "text/event-stream")
	client, ticket := x.in.Context(), guard.TicketOf(x.in.Context())
	x.watchdog.gotHeader()
	switch {
	case res.StatusCode == http.StatusSwitchingProtocols:
		ticket.ReleaseGlobal()
		return nil
	case isEvents:
		ticket.ReleaseGlobal()
	case res.ContentLength < 0 || res.ContentLength > bufferSize:
		x.release = time.AfterFunc(streamAfter, ticket.ReleaseGlobal)
	}
	body := &x.download
	body.ReadCloser, body.exchange, body.response = res.Body, x, res
	body.buffered = res.ContentLength >= 0 && !isEvents
	switch {
	case isEvents || x.isGRPC:
		x.watchdog.afterHangUp(client, 0)
	case res.ContentLength < 0 || x.watchdog.limit == never:
		body.awaited, body.timed = true, x.hasOwnTimeout
		x.watchdog.afterHangUp(client, min(x.watchdog.limit, defaultUpstreamTimeout))
	default:
		body.timed = true
	}
	res.Body = body
	if x.upload != nil {
		x.upload.answered(x.w.Header())
	}
	return nil
}

// blame counts a failure against the upstream.
func (x *exchange) blame(cause failure, err error) {
	if errors.Is(context.Cause(x.ctx), errSilent) {
		err = fmt.Errorf("silent for %v; upstream_timeout sets that", x.watchdog.limit)
	}
	x.reply.failure = cause
	x.server.failures.add(cause, err)
}

// brokeOff notes that the response's body has failed.
func (x *exchange) brokeOff(err error) {
	switch cause := context.Cause(x.ctx); {
	case x.in.Context().Err() != nil, x.upload != nil && x.upload.failure() != nil:
	case errors.Is(cause, errSilent):
		x.blame(timedOut, err)
	case cause == nil:
		x.blame(cutShort, err)
	}
}

// fail answers a request that has no response. The status is also what tells the
// guard that a quick failure was no quick answer, and whose fault it was.
func (x *exchange) fail(w http.ResponseWriter, _ *http.Request, err error) {
	var bodyErr error
	if x.upload != nil {
		bodyErr = x.upload.failure()
		x.upload.answered(w.Header())
	}
	_, tooLarge := errors.AsType[*http.MaxBytesError](bodyErr)
	cause, status := context.Cause(x.ctx), http.StatusBadGateway
	isSilent := errors.Is(cause, errSilent)
	switch {
	case tooLarge:
		status = http.StatusRequestEntityTooLarge
	case errors.Is(bodyErr, os.ErrDeadlineExceeded):
		status = http.StatusRequestTimeout
	case cause != nil && !isSilent:
		status = http.StatusServiceUnavailable // the brake, the room or the end of the drain
	case bodyErr != nil, x.isGRPC && x.in.Context().Err() != nil:
		status = http.StatusBadRequest // the client broke off
	case isSilent || os.IsTimeout(err) || x.isOverdue():
		status = http.StatusGatewayTimeout
		x.blame(timedOut, err)
	case isUnreachable(err):
		x.blame(unreachable, err)
	default:
		x.blame(noAnswer, err)
	}
	answerItself(w, status, http.StatusText(status))
}

func isUnreachable(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// buffers is an [httputil.BufferPool].
type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }
