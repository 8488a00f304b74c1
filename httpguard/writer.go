package httpguard

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/weir/weir/internal/piecewise"
)

// A writer is the one wrapper that a guard puts around a response. It notes the final
// status, and just before that is sent it writes the quota headers and tells the visit.
// Then it counts and times the body, if a limit asks for that.
type writer struct {
	http.ResponseWriter
	visit *visit       // nil if the request has no ticket
	quota *quotaHeader // nil if there is none to send
	flow  *flow        // nil unless the request can be refused while it runs

	status  atomic.Int32 // 0 until the final header; the handler's other goroutines may ask
	short   int16        // bytes written, while they still fit the server's buffer
	streams bool         // it has been flushed or hijacked
}

func isFinal(status int) bool {
	return status >= http.StatusOK || status == http.StatusSwitchingProtocols
}

func (w *writer) finalStatus() int { return int(w.status.Load()) }

// Handlers choose how to stream by asserting these two abilities, so a writer
// claims them only if they work. Its other methods have harmless fallbacks.
type (
	flushWriter       struct{ *writer }
	hijackWriter      struct{ *writer }
	flushHijackWriter struct{ flushWriter }
)

func (w flushWriter) Flush() { _ = w.FlushError() }

func (w hijackWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) { return w.hijack() }

func (w flushHijackWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) { return w.hijack() }

// exposed returns w with the abilities of the writer inside it.
func (w *writer) exposed() http.ResponseWriter {
	var flushes, hijacks bool
	// This is ability, twice over. Every request comes here, and a generic type
	// assertion is several times slower.
	for inner := w.ResponseWriter; inner != nil; inner = unwrap(inner) {
		_, isFlusher := inner.(http.Flusher)
		_, isHijacker := inner.(http.Hijacker)
		flushes, hijacks = flushes || isFlusher, hijacks || isHijacker
	}
	switch {
	case flushes && hijacks:
		return flushHijackWriter{flushWriter{w}}
	case flushes:
		return flushWriter{w}
	case hijacks:
		return hijackWriter{w}
	}
	return w
}

// self finds the writer in whatever exposed has returned.
func (w *writer) self() *writer { return w }

// ability finds a T in w as http.ResponseController would, but without using it.
func ability[T any](w http.ResponseWriter) (able T, ok bool) {
	for ; w != nil && !ok; w = unwrap(w) {
		able, ok = w.(T)
	}
	return able, ok
}

func unwrap(w http.ResponseWriter) http.ResponseWriter {
	if wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter }); ok {
		return wrapper.Unwrap()
	}
	return nil
}

// begin runs before any header is sent.
func (w *writer) begin(status int) {
	if w.finalStatus() != 0 || !isFinal(status) {
		return
	}
	w.status.Store(int32(status))
	w.sendQuota(status)
	if w.visit != nil {
		w.visit.respond(status)
	}
}

func (w *writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// Header leaves one set of quota headers after a hijack. A reverse proxy adds its
// upstream's only then, and asks for the header again to write the 101 itself.
func (w *writer) Header() http.Header {
	h := w.ResponseWriter.Header()
	if w.quota != nil && w.finalStatus() == http.StatusSwitchingProtocols {
		keepTightest(h, xFamily)
		keepTightest(h, ietfFamily)
	}
	return h
}

func (w *writer) WriteHeader(status int) {
	if w.flow != nil && w.flow.beforeHeader(status) != nil {
		return
	}
	w.begin(status)
	w.ResponseWriter.WriteHeader(status)
}

// fitsBuffer reports whether n more bytes can be written without waiting for the client.
func (w *writer) fitsBuffer(n int) bool {
	w.short = int16(min(int(w.short)+min(n, buffered), buffered))
	return w.short < buffered
}

func (w *writer) Write(p []byte) (int, error) {
	if w.flow != nil {
		return w.flow.write(p)
	}
	return w.write(p)
}

func (w *writer) write(p []byte) (int, error) {
	w.begin(http.StatusOK)
	if w.fitsBuffer(len(p)) {
		return w.ResponseWriter.Write(p)
	}
	defer w.awaitClient().End()
	if !w.timesWrites() {
		return w.ResponseWriter.Write(p)
	}
	return piecewise.Write(p, piece, func(p []byte) (int, error) {
		defer w.timeWrite().stop()
		return w.ResponseWriter.Write(p)
	})
}

func (w *writer) WriteString(s string) (int, error) {
	if w.flow != nil || len(s) > piece && w.timesWrites() {
		return w.Write([]byte(s))
	}
	w.begin(http.StatusOK)
	if w.fitsBuffer(len(s)) {
		return io.WriteString(w.ResponseWriter, s)
	}
	defer w.awaitClient().End()
	defer w.timeWrite().stop()
	return io.WriteString(w.ResponseWriter, s)
}

// ReadFrom keeps the way to sendfile open.
func (w *writer) ReadFrom(src io.Reader) (n int64, err error) {
	// If src yields nothing, no header is sent and the status is still open.
	if w.finalStatus() == 0 {
		const first = 512
		n, err = io.Copy(struct{ io.Writer }{w}, io.LimitReader(src, first))
		if err != nil || n < first {
			return n, err
		}
	}
	var rest int64
	direct, isDirect := w.ResponseWriter.(io.ReaderFrom)
	isDirect = isDirect && (w.flow == nil || w.flow.letsThrough())
	switch {
	case isDirect && !w.timesWrites() && !w.isPaced():
		rest, err = direct.ReadFrom(src)
	case isDirect && piecewise.IsFile(src):
		w.short = buffered
		defer w.awaitClient().End()
		rest, err = piecewise.SendFile(src, piece, func(r io.Reader) (int64, error) {
			defer w.timeWrite().stop()
			return direct.ReadFrom(r)
		})
	default:
		rest, err = io.Copy(struct{ io.Writer }{w}, src)
	}
	return n + rest, err
}

func (w flushWriter) FlushError() error {
	if w.flow != nil {
		if err := w.flow.check(); err != nil {
			return err
		}
	}
	w.begin(http.StatusOK)
	w.stream()
	defer w.awaitClient().End()
	defer w.timeWrite().stop()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *writer) hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		if w.visit != nil && w.visit.body != nil {
			w.visit.body.detach()
		}
		w.begin(http.StatusSwitchingProtocols)
		w.stream()
	}
	return conn, buffered, err
}

func (w *writer) Push(target string, opts *http.PushOptions) error {
	if pusher, ok := ability[http.Pusher](w.ResponseWriter); ok {
		return pusher.Push(target, opts)
	}
	return http.ErrNotSupported
}

// CloseNotify is long deprecated, but gin's streams panic without it.
func (w *writer) CloseNotify() <-chan bool {
	if notifier, ok := ability[interface{ CloseNotify() <-chan bool }](w.ResponseWriter); ok {
		return notifier.CloseNotify()
	}
	return nil
}
