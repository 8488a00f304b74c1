package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	dialTimeout = 10 * time.Second
	redialPause = 50 * time.Millisecond

	// For this long after the upstream has stopped listening, it is taken to be restarting.
	restartTime = 3 * time.Second

	// A request that crosses the upstream's closing of an idle HTTP/1 connection is lost,
	// and a POST cannot be sent again. Servers wait 2 seconds or more, so the proxy closes first.
	keepIdle = 750 * time.Millisecond
)

// transports are the ways to the upstream. They ignore HTTP_PROXY, and leave
// compression to the two ends.
type transports struct {
	pooled   *http.Transport
	fresh    *http.Transport // for a second try, since what broke one pooled connection may have broken all
	upgrades *http.Transport // HTTP/1, which a WebSocket needs

	to        *Target
	downSince atomic.Pointer[time.Time] // nil if the last dial worked
}

func newTransports(to *Target, mostIdle int) *transports {
	t := &transports{to: to}
	t.pooled, t.fresh, t.upgrades = t.newTransport(), t.newTransport(), t.newTransport()
	t.fresh.DisableKeepAlives, t.upgrades.DisableKeepAlives = true, true
	t.upgrades.Protocols, t.upgrades.DialContext = nil, t.dial
	t.pooled.MaxIdleConnsPerHost, t.pooled.Proxy = mostIdle, forbidResending
	return t
}

func (t *transports) close() { t.pooled.CloseIdleConnections() }

func (t *transports) newTransport() *http.Transport {
	transport := &http.Transport{
		DialContext:           t.dialLink,
		TLSHandshakeTimeout:   dialTimeout,
		ExpectContinueTimeout: time.Second,
		IdleConnTimeout:       keepIdle,
		DisableCompression:    true,
		Protocols:             new(http.Protocols),
		HTTP2:                 &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}, // 4 MiB would wait for each slow client
	}
	if t.to.Scheme == "h2c" {
		transport.Protocols.SetUnencryptedHTTP2(true)
		transport.IdleConnTimeout = 90 * time.Second // HTTP/2 says goodbye
	} else {
		transport.Protocols.SetHTTP1(true)
		transport.Protocols.SetHTTP2(true)
	}
	return transport
}

// dial waits for an upstream that is restarting, or whose socket's backlog is full.
// One that stays down gives an error at once.
func (t *transports) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if t.to.Socket != "" {
		network, addr = "unix", t.to.Socket
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	for {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err == nil {
			t.downSince.Store(nil)
			return conn, nil
		}
		if !t.mayMend(err) {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(redialPause):
		}
	}
}

func (t *transports) mayMend(err error) bool {
	isDown := errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, fs.ErrNotExist)
	if !isDown {
		return errors.Is(err, syscall.EAGAIN)
	}
	t.downSince.CompareAndSwap(nil, new(time.Now()))
	since := t.downSince.Load()
	return since == nil || time.Since(*since) < restartTime
}

func (t *transports) dialLink(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := t.dial(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &link{Conn: conn, closed: make(chan struct{})}, nil
}

// A link is a connection to the upstream, under any TLS.
type link struct {
	net.Conn
	written atomic.Int64
	closing sync.Once
	closed  chan struct{}
}

// Write hides that the upstream has closed. It may have answered first, as with 413,
// and the transport would drop that answer. If it has not, reading fails too.
func (l *link) Write(p []byte) (int, error) {
	n, err := l.Conn.Write(p)
	l.written.Add(int64(n))
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		return len(p), nil
	}
	return n, err
}

func (l *link) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return l.Conn.Close()
}

// A try is how far one sending of a request has come. The transport's goroutines report it.
type try struct {
	mu       sync.Mutex
	conn     net.Conn // nil until there is one
	before   int64    // what had been written to it
	headed   bool     // the header has been handed to it
	answered bool     // a response has begun
}

type tryKey struct{}

var errBroken = errors.New("the connection broke before an answer")

// forbidResending is asked before each of the transport's own tries. Left alone, it
// sends a request that kills its connection on every other connection of the pool.
func forbidResending(r *http.Request) (*url.URL, error) {
	if r.Context().Value(tryKey{}).(*try).connection() != nil {
		return nil, errBroken
	}
	return nil, nil
}

func (y *try) connection() net.Conn {
	y.mu.Lock()
	defer y.mu.Unlock()
	return y.conn
}

func (y *try) gotConn(info httptrace.GotConnInfo) {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.conn, y.before, y.headed = info.Conn, under[*link](info.Conn).written.Load(), false
}

func (y *try) wroteHeaders() {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.headed = true
}

func (y *try) gotAnswer() {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.answered = true
}

var safeMethods = []string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace}

// mayRepeat reports whether a failed try had a connection, and did nothing that a second
// would do twice. An Idempotency-Key is the client's word, and the upstream may ignore it.
func (y *try) mayRepeat(method string) bool {
	y.mu.Lock()
	defer y.mu.Unlock()
	if y.conn == nil || y.answered {
		return false
	}
	sent := y.headed && under[*link](y.conn).written.Load() > y.before
	return !sent || slices.Contains(safeMethods, method)
}

// RoundTrip sends the request at most twice.
func (x *exchange) RoundTrip(out *http.Request) (*http.Response, error) {
	if isWebSocket(x.in) {
		return x.transports.upgrades.RoundTrip(out)
	}
	trace := httptrace.ContextClientTrace(out.Context()) // ReverseProxy's, for this request
	trace.GotConn, trace.WroteHeaders, trace.GotFirstResponseByte = x.try.gotConn, x.try.wroteHeaders, x.try.gotAnswer
	res, err := x.transports.pooled.RoundTrip(out)
	if err == nil || out.Context().Err() != nil || !x.try.mayRepeat(out.Method) {
		return res, err
	}
	if x.upload != nil && x.upload.begun.Load() {
		return nil, err
	}
	// A server that stops may close its connections before its listener, and would drop a
	// second try that came at once.
	time.Sleep(redialPause)
	return x.transports.fresh.RoundTrip(out)
}

// awaitUpstream ends an upload that has broken off, and returns when the upstream has
// answered or closed. A server may work on a request without reading its body, so
// closing would free the slots of work that goes on. HTTP/2 can only reset the stream.
func (x *exchange) awaitUpstream() {
	conn := x.try.connection()
	secure, isTLS := conn.(*tls.Conn)
	isHTTP2 := x.transports.to.Scheme == "h2c" || isTLS && secure.ConnectionState().NegotiatedProtocol == "h2"
	if conn == nil || isHTTP2 {
		return
	}
	l := under[*link](conn)
	if closeWrite(l.Conn) != nil {
		return
	}
	select {
	case <-l.closed:
	case <-x.ctx.Done():
	}
}
