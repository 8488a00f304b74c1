package tcpguard_test

import (
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/tcpguard"
)

const (
	proxy    = "10.0.0.1"
	headerV1 = "PROXY TCP4 203.0.113.7 198.51.100.1 50001 443\r\n"
	// The same endpoints, as version 2 has them.
	endpointsV2 = "\xcb\x00\x71\x07" + "\xc6\x33\x64\x01" + "\xc3\x51" + "\x01\xbb"
)

func headerV2(command, family byte, payload string) string {
	return "\r\n\r\n\x00\r\nQUIT\n" + string([]byte{command, family, byte(len(payload) >> 8), byte(len(payload))}) + payload
}

func behindProxy(c tcpguard.Config) tcpguard.Config {
	c.TrustedProxies = []string{"10.0.0.0/8"}
	return c
}

var goodHeaders = []struct{ name, header, client string }{
	{"v1", headerV1, "203.0.113.7:50001"},
	{"v1 IPv6", "PROXY TCP6 2001:db8::7 2001:db8::1 50001 443\r\n", "[2001:db8::7]:50001"},
	{"v1 IPv6 to IPv4", "PROXY TCP6 2001:db8::7 10.0.0.5 50001 443\r\n", "[2001:db8::7]:50001"},
	{"v1 IPv4 to IPv6", "PROXY TCP4 203.0.113.7 2001:db8::1 50001 443\r\n", "203.0.113.7:50001"},
	{"v2 UNSPEC", headerV2(0x21, 0, ""), proxy + ":4321"},
	{"v2 UNSPEC with addresses", headerV2(0x21, 0, endpointsV2), proxy + ":4321"},
	{"v1 UNKNOWN", "PROXY UNKNOWN\r\n", proxy + ":4321"},
	{"v1 UNKNOWN with addresses", "PROXY UNKNOWN 203.0.113.7 198.51.100.1 1 2\r\n", proxy + ":4321"},
	{"v2", headerV2(0x21, 0x11, endpointsV2), "203.0.113.7:50001"},
	{"v2 IPv6", headerV2(0x21, 0x21, string(net.ParseIP("2001:db8::7"))+string(net.IPv6loopback)+"\xc3\x51\x01\xbb"), "[2001:db8::7]:50001"},
	{"v2 of the greatest size", headerV2(0x21, 0x11, endpointsV2+"\xe0\x0f\xf1"+strings.Repeat("x", 4081)), "203.0.113.7:50001"},
	{"v2 LOCAL 0", headerV2(0x20, 0, ""), proxy + ":4321"},
	{"v2 LOCAL 84", headerV2(0x20, 0, strings.Repeat("\x00", 84)), proxy + ":4321"},
	{"v2 LOCAL 84 with addresses", headerV2(0x20, 0x11, endpointsV2+strings.Repeat("\x00", 72)), proxy + ":4321"},
	{"v2 Unix socket", headerV2(0x21, 0x31, strings.Repeat("\x00", 216)), proxy + ":4321"},
}

func TestHeaderIsConsumedHoweverItIsCut(t *testing.T) {
	for _, tc := range goodHeaders {
		t.Run(tc.name, func(t *testing.T) {
			simulate(t, behindProxy(tcpguard.Config{}), func(s *server) {
				for _, pieces := range [][]string{
					{tc.header + "data"},
					{tc.header, "data"},
					{tc.header[:1], tc.header[1:13], tc.header[13:] + "da", "ta"},
				} {
					c := s.admit(proxy, pieces...)
					wantRead(s, c, "data")
					if got := c.RemoteAddr().String(); got != tc.client {
						s.Errorf("client %s, want %s", got, tc.client)
					}
				}
			})
		})
	}
}

var badHeaders = map[string]string{
	"none":               "GET / HTTP/1.1\r\n",
	"v1 too long":        "PROXY " + strings.Repeat("x", 101),
	"v1 without CR":      strings.Replace(headerV1, "\r", "", 1),
	"v1 bad address":     strings.Replace(headerV1, ".7", ".256", 1),
	"v1 wrong family":    "PROXY TCP4 2001:db8::7 10.0.0.5 50001 443\r\n",
	"v1 mixed, bad port": "PROXY TCP6 2001:db8::7 10.0.0.5 65536 443\r\n",
	"v2 bad command":     headerV2(0x22, 0x11, endpointsV2),
	"v2 short":           headerV2(0x21, 0x11, endpointsV2[:11]),
	"v2 datagram":        headerV2(0x21, 0x12, endpointsV2),
	"v2 too long, told":  headerV2(0x21, 0x11, strings.Repeat("x", 4097))[:16],
}

func TestBadHeaderIsRefusedAtOnce(t *testing.T) {
	for name, header := range badHeaders {
		t.Run(name, func(t *testing.T) {
			simulate(t, behindProxy(tcpguard.Config{}), func(s *server) {
				s.wantDropped(s.dial(proxy, header))
				s.wantRefused(admission.Malformed, 1)
			})
		})
	}
}

func TestLimitsAndListsSeeTheClientAndNotTheProxy(t *testing.T) {
	c := tcpguard.Config{Policy: limits(perAddress(1)), FirstBytes: []tcpguard.Prefix{"data"}}
	c.Deny = []string{"10.0.0.0/8", "203.0.113.9"}
	simulate(t, behindProxy(c), func(s *server) {
		from := func(ip string) string { return strings.Replace(headerV1, "203.0.113.7", ip, 1) + "data" }
		if got := s.admit(proxy, from("203.0.113.7")).LocalAddr().String(); got != "198.51.100.1:443" {
			s.Errorf("local address %s, want the header's", got)
		}
		s.admit(proxy, from("203.0.113.8"))
		s.wantDropped(s.dial("10.0.0.2", from("203.0.113.7")))
		s.wantDropped(s.dial(proxy, "PROXY TCP6 ::ffff:203.0.113.7 ::1 1 2\r\ndata"))
		s.wantDropped(s.dial(proxy, from("203.0.113.9")))
		s.wantRefused(admission.ClientConcurrency, 2)
		s.wantRefused(admission.Denied, 1)
	})
}

func TestOnlyATrustedPeersHeaderIsRead(t *testing.T) {
	unix := &net.UnixAddr{Net: "unix", Name: "10.0.0.1:1"}
	simulate(t, behindProxy(tcpguard.Config{}), func(s *server) {
		for _, peer := range []net.Addr{tcpAddr("192.0.2.1:1"), tcpAddr("[64:ff9b::a00:1]:1"), unix} {
			s.dialFrom(peer, headerV1)
			c := s.served()
			wantRead(s, c, headerV1)
			if c.RemoteAddr().String() != peer.String() {
				s.Errorf("%v passed for %v", peer, c.RemoteAddr())
			}
		}
	})
	simulate(t, tcpguard.Config{TrustUnixSocket: true}, func(s *server) {
		s.dialFrom(unix, headerV1)
		if got := s.served().RemoteAddr().String(); got != "203.0.113.7:50001" {
			s.Errorf("client %s, want the header's", got)
		}
	})
}

func TestHeaderTimeoutEndsWithTheHeader(t *testing.T) {
	simulate(t, behindProxy(tcpguard.Config{ProxyTimeout: time.Second}), func(s *server) {
		s.dial(proxy).Close() // a port check, which is no refusal
		stalled := s.dial(proxy, headerV1[:20])
		client := s.dial(proxy, headerV1)
		c := s.served()

		time.AfterFunc(2*time.Second, func() { _, _ = client.Write([]byte("late")) })
		wantRead(s, c, "late")
		s.wantDropped(stalled)
		s.wantRefused(admission.TimedOut, 1)
		s.wantRefused(admission.Malformed, 0)

		deadline := time.Now().Add(3 * time.Second)
		if err := c.SetReadDeadline(deadline); err != nil {
			s.Fatal(err)
		}
		if _, err := c.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) || !time.Now().Equal(deadline) {
			s.Errorf("Read: %v, %v after the caller's deadline", err, time.Since(deadline))
		}
	})
}
