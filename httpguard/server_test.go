package httpguard_test

import (
	"bytes"
	"crypto/tls"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/weir/weir/httpguard"
)

func harden(s *httptest.Server) { httpguard.Harden(s.Config) }

func TestHardenSetsOnlyWhatIsUnset(t *testing.T) {
	timeouts := func(s *http.Server) [4]time.Duration {
		return [4]time.Duration{s.ReadHeaderTimeout, s.IdleTimeout, s.ReadTimeout, s.WriteTimeout}
	}
	equal(t, "timeouts", timeouts(httpguard.Harden(&http.Server{})), [4]time.Duration{10 * time.Second, 2 * time.Minute})
	equal(t, "timeouts", timeouts(httpguard.Harden(&http.Server{ReadTimeout: 5, IdleTimeout: 7})), [4]time.Duration{5, 7, 5})
}

func TestLargeHeadersGet431OverHTTP1(t *testing.T) {
	s := onSocket(t, echoStatus, harden)
	for kib, want := range map[int]int{60: 200, 70: 431} {
		conn := s.dial("GET / HTTP/1.1\nHost: x\nPad: " + strings.Repeat("x", kib<<10) + "\n\n")
		equal(t, "status", conn.answer().status, want)
	}
}

// Go's own client would obey the limit that the server announces, so this test
// writes the frames.
func TestLargeHeadersGet431OverHTTP2(t *testing.T) {
	s := onSocket(t, echoStatus, harden, useHTTP2)
	for kib, want := range map[int]int{60: 200, 70: 431} {
		config := s.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
		config.NextProtos = []string{"h2"}
		conn, err := tls.Dial("tcp", s.Listener.Addr().String(), config)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(patience))

		var block bytes.Buffer
		encoder := hpack.NewEncoder(&block)
		for name, value := range map[string]string{":method": http.MethodGet, ":scheme": "https", ":authority": "x", ":path": "/"} {
			_ = encoder.WriteField(hpack.HeaderField{Name: name, Value: value})
		}
		for range kib {
			_ = encoder.WriteField(hpack.HeaderField{Name: "pad", Value: strings.Repeat("x", 1000)})
		}
		// A write that fails shows as a read that fails.
		_, _ = io.WriteString(conn, http2.ClientPreface)
		framer := http2.NewFramer(conn, conn)
		framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
		_ = framer.WriteSettings()
		_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true})
		for {
			frame, err := framer.ReadFrame()
			if err != nil {
				t.Fatal(err)
			}
			if headers, ok := frame.(*http2.MetaHeadersFrame); ok {
				equal(t, "status", headers.PseudoValue("status"), strconv.Itoa(want))
				break
			}
		}
	}
}
