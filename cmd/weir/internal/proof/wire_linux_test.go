package proof

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"
)

// A wire is a client that writes bytes as it is told, and says in words what came back.
type wire struct {
	*net.TCPConn
	in *bufio.Reader
}

func dial(addr string) *wire {
	conn := must(net.Dial("tcp", addr)).(*net.TCPConn)
	_ = conn.SetDeadline(time.Now().Add(6 * time.Second))
	return &wire{conn, bufio.NewReader(conn)}
}

// send ignores errors, since a server may answer and close before it has read all.
func (w *wire) send(text string) *wire {
	_, _ = io.WriteString(w, text)
	return w
}

func head(line string, fields ...string) string {
	return strings.Join(append([]string{line, "Host: app.example"}, fields...), "\r\n") + "\r\n\r\n"
}

func get(path string, fields ...string) string { return head("GET "+path+" HTTP/1.1", fields...) }

func post(path string, size int) string {
	return head("POST "+path+" HTTP/1.1", fmt.Sprint("Content-Length: ", size)) + strings.Repeat("x", size)
}

func failure(err error) string {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return "hangs"
	}
	return "closed"
}

// answer reads up to the end of a final response, as in "103, 200 hello".
func (w *wire) answer() string {
	resp, err := http.ReadResponse(w.in, nil)
	if err != nil {
		return failure(err)
	}
	if resp.StatusCode < http.StatusOK {
		return fmt.Sprint(resp.StatusCode, ", ", w.answer())
	}
	body, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
		return fmt.Sprint(resp.StatusCode, " ", failure(err), " midway")
	case resp.StatusCode >= http.StatusBadRequest:
		return fmt.Sprint(resp.StatusCode)
	case resp.Trailer.Get("Sum") != "":
		return fmt.Sprintf("%d %.20s, trailer", resp.StatusCode, body)
	}
	return strings.TrimSpace(fmt.Sprintf("%d %.20s", resp.StatusCode, body))
}

// status reads one header, and leaves what follows it.
func (w *wire) status() string {
	resp, err := http.ReadResponse(w.in, &http.Request{Method: http.MethodHead})
	if err != nil {
		return failure(err)
	}
	return fmt.Sprint(resp.StatusCode)
}

// until reads as far as text.
func (w *wire) until(text string) string {
	for read := ""; !strings.HasSuffix(read, text); {
		c, err := w.in.ReadByte()
		if err != nil {
			return failure(err)
		}
		read += string(c)
	}
	return text
}

// scripts are answers that no ordinary server can be made to give. The connection is
// closed after each, or left to hang if the path begins with /stall.
var scripts = map[string]string{
	"/unframed":   "HTTP/1.0 200 OK\r\n\r\nhello",
	"/garbage":    "hello\r\n\r\n",
	"/half-head":  "HTTP/1.1 200 OK\r\nContent-Le",
	"/short":      "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhel",
	"/lengths":    "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nContent-Length: 3\r\n\r\nhello",
	"/continue":   "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 5\r\n\r\nhello",
	"/unchanged":  "HTTP/1.1 304 Not Modified\r\nConnection: close\r\nContent-Length: 5\r\n\r\n",
	"/cookies":    "HTTP/1.1 200 OK\r\nConnection: close\r\nSet-Cookie: a=" + strings.Repeat("x", 16<<10) + "\r\nContent-Length: 5\r\n\r\nhello",
	"/refuse":     "HTTP/1.1 413 Content Too Large\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno",
	"/stall-head": "HTTP/1.1 200 OK\r\nContent-Le",
	"/stall-body": "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhel",
	"/stall-part": "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nhel\r\n",
	"/stall":      "",
}

func startScripted(tb testing.TB, addr string) *program {
	listener := must(net.Listen("tcp", addr))
	tb.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go play(tb, conn)
		}
	}()
	return &program{addr: addr}
}

func play(tb testing.TB, conn net.Conn) {
	defer conn.Close()
	r, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil {
		return
	}
	_, _ = io.WriteString(conn, scripts[r.URL.Path]) // the client's answer shows a failure
	if strings.HasPrefix(r.URL.Path, "/stall") {
		<-tb.Context().Done()
	}
}
