package httpguard_test

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// plainStreamer has Flush and Hijack, but neither ReadFrom nor Unwrap.
type plainStreamer struct {
	http.ResponseWriter
	http.Flusher
	http.Hijacker
}

func TestFlushAndHijackWorkBothWays(t *testing.T) {
	type abilities struct {
		flush  func()
		hijack func() (net.Conn, *bufio.ReadWriter, error)
	}
	for name, find := range map[string]func(http.ResponseWriter) abilities{
		"assertion": func(w http.ResponseWriter) abilities {
			return abilities{w.(http.Flusher).Flush, w.(http.Hijacker).Hijack}
		},
		"controller": func(w http.ResponseWriter) abilities {
			c := http.NewResponseController(w)
			return abilities{func() { _ = c.Flush() }, c.Hijack}
		},
	} {
		guarded := newRig(t, guesses(5)).Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/flush" {
				_, _ = w.(io.ReaderFrom).ReadFrom(strings.NewReader("early\n"))
				find(w).flush()
				<-r.Context().Done()
			} else if conn, _, err := find(w).hijack(); err == nil {
				_, _ = io.WriteString(conn, "HTTP/1.1 204 Hijacked\r\n\r\n")
				conn.Close()
			}
		}))
		s := onSocket(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			guarded.ServeHTTP(plainStreamer{w, w.(http.Flusher), w.(http.Hijacker)}, r)
		}))
		line, _ := bufio.NewReader(s.open(request("GET /flush")).Body).ReadString('\n')
		equal(t, name, line, "early\n")
		s.want(204, "GET /hijack")
	}
}

func TestTheWriterClaimsOnlyWhatWorks(t *testing.T) {
	var flushes, hijacks, deadlines atomic.Bool
	h := newRig(t, guesses(5)).Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, ok := w.(http.Flusher)
		flushes.Store(ok)
		_, ok = w.(http.Hijacker)
		hijacks.Store(ok)
		deadlines.Store(!errors.Is(http.NewResponseController(w).SetWriteDeadline(time.Time{}), http.ErrNotSupported))
	}))
	for want, s := range map[[3]bool]site{
		{true, true, true}:    onSocket(t, h),
		{true, false, true}:   onSocket(t, h, useHTTP2),
		{false, false, false}: onSocket(t, http.TimeoutHandler(h, patience, "")),
	} {
		s.want(200, "GET /")
		equal(t, "flushes, hijacks, sets deadlines", [3]bool{flushes.Load(), hijacks.Load(), deadlines.Load()}, want)
	}
}

func TestInformationalStatusesGoOut(t *testing.T) {
	conn := onSocket(t, newRig(t, guesses(5)).Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(http.StatusCreated)
	}))).dial("GET / HTTP/1.1\nHost: x\n\n")
	equal(t, "statuses", [2]int{conn.answer().status, conn.answer().status}, [2]int{103, 201})
}

// A sendfileSpy counts the bytes that reach a socket in the form that package
// net hands to sendfile.
type sendfileSpy struct {
	*net.TCPConn
	sent *atomic.Int64
}

func (s sendfileSpy) ReadFrom(r io.Reader) (int64, error) {
	if limited, ok := r.(*io.LimitedReader); ok {
		if _, ok := limited.R.(syscall.Conn); ok {
			s.sent.Add(limited.N)
		}
	}
	return s.TCPConn.ReadFrom(r)
}

type spyListener struct {
	net.Listener
	sent *atomic.Int64
}

func (l spyListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return sendfileSpy{conn.(*net.TCPConn), l.sent}, nil
}

func TestAFileStillReachesSendfile(t *testing.T) {
	const size = 1 << 20
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "file"), make([]byte, size), 0o600); err != nil {
		t.Fatal(err)
	}
	var sent atomic.Int64
	s := onSocket(t, newRig(t, guesses(5)).Wrap(http.FileServer(http.Dir(dir))), func(s *httptest.Server) {
		s.Listener = spyListener{s.Listener, &sent}
	})
	equal(t, "length", len(s.want(200, "GET /file").body), size)
	if sent.Load() < size-512 { // the server sends the first bytes with the header
		t.Errorf("%d of %d bytes could use sendfile", sent.Load(), size)
	}
}

func TestReadFromSendsAndCountsEveryByte(t *testing.T) {
	overBoth(t, func(t *testing.T, version func(*httptest.Server)) {
		for _, size := range []int{0, 511, 512, 513, 5000} {
			text := strings.Repeat("abcdefg", size)[:size]
			s := onSocket(t, newRig(t, guesses(5)).Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				n, err := w.(io.ReaderFrom).ReadFrom(strings.NewReader(text))
				equal(t, "count and error", [2]any{n, err}, [2]any{int64(size), nil})
			})), version)
			equal(t, "body", s.want(200, "GET /").body, text)
		}
	})
}
