package httpguard

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/weir/weir/internal/piecewise"
)

// A writer notes the final status of a response and is otherwise transparent.
type writer struct {
	http.ResponseWriter
	listener listener     // or nil
	status   atomic.Int32 // 0 until the final header; the handler's other goroutines may ask
	short    int16        // bytes written, while they still fit the server's buffer
	streams  bool         // it has been flushed or hijacked
}

// A listener hears of each status just before its header is written.
type listener interface{ respond(status int) }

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

func (w *writer) commit(status int) {
	if w.finalStatus() != 0 {
		return
	}
	if isFinal(status) {
		w.status.Store(int32(status))
	}
	if w.listener != nil {
		w.listener.respond(status)
	}
}

func (w *writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *writer) WriteHeader(status int) {
	w.commit(status)
	w.ResponseWriter.WriteHeader(status)
}

// fitsBuffer reports whether n more bytes can be written without waiting for the client.
func (w *writer) fitsBuffer(n int) bool {
	w.short = int16(min(int(w.short)+min(n, buffered), buffered))
	return w.short < buffered
}

func (w *writer) Write(p []byte) (int, error) {
	w.commit(http.StatusOK)
	if w.fitsBuffer(len(p)) {
		return w.ResponseWriter.Write(p)
	}
	defer w.awaitClient().End()
	if !w.timesWrites() {
		return w.ResponseWriter.Write(p)
	}
	return piecewise.Write(p, piece, func(p []byte) (int, error) {
		defer w.watch().stop()
		return w.ResponseWriter.Write(p)
	})
}

func (w *writer) WriteString(s string) (int, error) {
	w.commit(http.StatusOK)
	if w.fitsBuffer(len(s)) {
		return io.WriteString(w.ResponseWriter, s)
	}
	if len(s) > piece && w.timesWrites() {
		return w.Write([]byte(s))
	}
	defer w.awaitClient().End()
	defer w.watch().stop()
	return io.WriteString(w.ResponseWriter, s)
}

// ReadFrom keeps the way to sendfile open.
func (w *writer) ReadFrom(src io.Reader) (n int64, err error) {
	// If src yields nothing, no header is sent and the status is still open.
	if w.finalStatus() == 0 {
		const first = 512
		if n, err = io.Copy(struct{ io.Writer }{w}, io.LimitReader(src, first)); err != nil || n < first {
			return n, err
		}
	}
	var rest int64
	switch direct, ok := w.ResponseWriter.(io.ReaderFrom); {
	case ok && !w.timesWrites() && w.pacedVisit() == nil:
		rest, err = direct.ReadFrom(src)
	case ok && piecewise.IsFile(src):
		w.short = buffered
		defer w.awaitClient().End()
		rest, err = piecewise.SendFile(src, piece, func(r io.Reader) (int64, error) {
			defer w.watch().stop()
			return direct.ReadFrom(r)
		})
	default:
		rest, err = io.Copy(struct{ io.Writer }{w}, src)
	}
	return n + rest, err
}

func (w flushWriter) FlushError() error {
	w.commit(http.StatusOK)
	w.stream()
	defer w.awaitClient().End()
	defer w.watch().stop()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *writer) hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		if v, ok := w.listener.(*visit); ok && v.body != nil {
			v.body.detach()
		}
		w.commit(http.StatusSwitchingProtocols)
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
