package httpguard_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

var echoBody = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = w.Write(body)
})

// eachLine runs test on a guard whose only slot is taken, until free is called.
func eachLine(t *testing.T, test func(t *testing.T, g *rig, s site, free func())) {
	for _, by := range []string{"address", "identity.key"} {
		t.Run(by, func(t *testing.T) {
			g := newRig(t, policy(t, `no_defaults: true, identities: {key: {header: K}}, limits: [{name: l, by: `+by+`, concurrency: 1, wait: 1m}]`))
			s := onSocket(t, g.Wrap(echoBody))
			first := s.dial("POST / HTTP/1.1\nHost: x\nContent-Length: 1\n\n")
			g.settled("l", 1)
			test(t, g, s, func() {
				first.say("x")
				first.answer()
			})
		})
	}
}

func (g *rig) waiting(name string, n int) {
	g.t.Helper()
	eventually(g.t, "the line is as long as expected", func() bool { return g.limit(name).Waiting == n })
}

func TestAWaitingPostWhoseClientHangsUpLeavesTheLine(t *testing.T) {
	eachLine(t, func(t *testing.T, g *rig, s site, free func()) {
		for _, body := range []string{"Content-Length: 5\n\nhello", "Transfer-Encoding: chunked\n\n5\nhello\n0\n\n", "Content-Length: 5\n\nhe"} {
			conn := s.dial("POST / HTTP/1.1\nHost: x\n" + body)
			g.waiting("l", 1)
			conn.Close()
			g.waiting("l", 0)
		}
		free()
		equal(t, "charged", g.limit("l").Charged, 1)
	})
}

func TestABodyThatWasReadAheadComesWhole(t *testing.T) {
	long := strings.Repeat("x", 0x8000)
	for _, c := range [][3]string{
		{"Content-Length: 5\n\nhello", "", "hello"},
		{"Content-Length: 5\n\nhe", "llo", "hello"},
		{"Transfer-Encoding: chunked\n\n8000\n" + long + "\n", "0\n\n", long},
	} {
		eachLine(t, func(t *testing.T, g *rig, s site, free func()) {
			conn := s.dial("POST / HTTP/1.1\nHost: x\n" + c[0])
			g.waiting("l", 1)
			free()
			conn.say(c[1])
			equal(t, "the body is whole", conn.answer().body == c[2], true)
			conn.say("GET / HTTP/1.1\nHost: x\n\n")
			equal(t, "the next request on the connection", conn.answer().status, 200)
		})
	}
}

func TestAStalledBodyDoesNotHoldUpTheRefusalOfAWaiter(t *testing.T) {
	for _, by := range []string{"address", "identity.key"} {
		g := newRig(t, policy(t, `no_defaults: true, identities: {key: {header: K}}, limits: [{name: l, by: `+by+`, concurrency: 1, wait: 20ms}]`))
		s := onSocket(t, g.Wrap(echoBody))
		s.dial("POST / HTTP/1.1\nHost: x\nContent-Length: 1\n\n")
		g.settled("l", 1)
		conn := s.dial("POST / HTTP/1.1\nHost: x\nContent-Length: 5\n\nhe")
		equal(t, by, conn.answer().status, 429)
		conn.wantClosed()
	}
}
