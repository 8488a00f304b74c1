package proxy

import (
	"cmp"
	"context"
	"errors"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/admission"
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
	scheme, host string
	transport    *http.Transport
	upgrades     *http.Transport // HTTP/1, which a WebSocket needs
	peers        *atomic.Pointer[peers]
	errorLog     *log.Logger
	buffers      buffers
}

func newUpstream(to *Target, peers *atomic.Pointer[peers], errorLog *log.Logger) *upstream {
	u := &upstream{scheme: to.Scheme, host: to.Host, transport: newTransport(to), upgrades: newTransport(to), peers: peers, errorLog: errorLog}
	u.transport.Protocols = new(http.Protocols)
	if to.Scheme == "h2c" {
		u.scheme = "http"
		u.transport.Protocols.SetUnencryptedHTTP2(true)
	} else {
		u.transport.Protocols.SetHTTP1(true)
		u.transport.Protocols.SetHTTP2(true)
	}
	return u
}

// newTransport ignores HTTP_PROXY, and leaves compression to the two ends.
func newTransport(to *Target) *http.Transport {
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		if to.Socket != "" {
			network, addr = "unix", to.Socket
		}
		return (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, network, addr)
	}
	return &http.Transport{
		DialContext:           dial,
		TLSHandshakeTimeout:   10 * time.Second,
		ExpectContinueTimeout: time.Second,
		IdleConnTimeout:       90 * time.Second,
		MaxIdleConnsPerHost:   1024,
		DisableCompression:    true,
	}
}

func (u *upstream) close() {
	u.transport.CloseIdleConnections()
	u.upgrades.CloseIdleConnections()
}

func (u *upstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method == http.MethodConnect:
		http.Error(w, "this proxy opens no tunnels", http.StatusNotImplemented)
		return
	case !hasPlainPath(r.URL):
		http.Error(w, "the request's target is not a path", http.StatusBadRequest)
		return
	}
	x := &exchange{upstream: u, w: clientWriter{ResponseWriter: w}, in: r}
	proxy := httputil.ReverseProxy{
		Rewrite: x.rewrite, ModifyResponse: x.respond, ErrorHandler: x.fail,
		Transport: u.transport, BufferPool: &u.buffers, ErrorLog: u.errorLog,
	}
	if isWebSocket(r) {
		proxy.Transport = u.upgrades
	}
	if r.ContentLength != 0 {
		x.upload = newUpload(w, r)
		defer x.upload.end()
	}
	defer func() {
		if x.release != nil {
			x.release.Stop()
		}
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
	return len(r.Header["Upgrade"]) == 1 && strings.EqualFold(r.Header["Upgrade"][0], "websocket")
}

// An exchange is one request and its response.
type exchange struct {
	*upstream
	w       clientWriter
	in      *http.Request
	upload  *upload     // nil without a body
	release *time.Timer // nil unless the response may turn out to be a stream
}

func (x *exchange) rewrite(p *httputil.ProxyRequest) {
	out := p.Out
	out.URL.Scheme, out.URL.Host, out.URL.User = x.scheme, x.host, nil
	out.URL.RawQuery = x.in.URL.RawQuery // ReverseProxy has dropped what it cannot parse
	if raw := out.URL.RawPath; raw != "" && raw != out.URL.EscapedPath() {
		// net/url would encode this path anew, but sends Opaque as it is. An Opaque
		// that starts with // is sent as an absolute URL, and so needs the host.
		out.URL.Opaque = raw
		if strings.HasPrefix(raw, "//") {
			out.URL.Opaque = "//" + cmp.Or(out.Host, x.host) + raw
		}
	}
	if !isWebSocket(x.in) {
		// After an upgrade to h2c, say, the client's requests would pass unseen.
		delete(out.Header, "Upgrade")
		delete(out.Header, "Connection")
	}
	x.peers.Load().forward(x.in, out.Header)
	if x.upload != nil {
		x.upload.source, out.Body = out.Body, x.upload
		out.Trailer = x.in.Trailer // filled at the end of the body, so a copy would stay empty
	}
}

func (x *exchange) respond(res *http.Response) error {
	kind := res.Header["Content-Type"]
	if kind == nil {
		x.w.Header()["Content-Type"] = nil // or net/http would guess one
	}
	isEvents := kind != nil && strings.HasPrefix(strings.ToLower(kind[0]), "text/event-stream")
	ticket := guard.TicketOf(x.in.Context())
	switch {
	case res.StatusCode == http.StatusSwitchingProtocols:
		ticket.ReleaseFixed()
		return nil
	case isEvents:
		ticket.ReleaseFixed()
	case res.ContentLength < 0 || res.ContentLength > bufferSize:
		x.release = time.AfterFunc(streamAfter, ticket.ReleaseFixed)
	}
	if x.upload != nil {
		x.upload.answered(x.w.Header())
	}
	return nil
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
	_, braked := errors.AsType[*admission.BrakeError](context.Cause(x.in.Context()))
	status := http.StatusBadGateway
	switch {
	case tooLarge:
		status = http.StatusRequestEntityTooLarge
	case errors.Is(bodyErr, os.ErrDeadlineExceeded):
		status = http.StatusRequestTimeout
	case braked:
		status = http.StatusServiceUnavailable
	case bodyErr != nil, x.in.Context().Err() != nil:
		status = http.StatusBadRequest // the client broke off
	default:
		x.errorLog.Printf("no answer from the upstream: %v", err)
	}
	w.Header().Set("Cache-Control", "no-store")
	http.Error(w, http.StatusText(status), status)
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
