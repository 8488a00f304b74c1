package keying

import (
	"net/netip"
	"strings"
	"testing"
)

func TestForwarded(t *testing.T) {
	wantClients(t, Proxies{ClientHeader: "Forwarded"}, map[string]string{
		`for=203.0.113.7`: "203.0.113.7",
		`by=192.0.2.1;FOR="203.0.113.7:99999";proto=https`: "203.0.113.7",
		`for="[2001:db8::7]:_port-1"`:                      "2001:db8::7",
		`for="[2001:db8::7]"`:                              "2001:db8::7",
		`for=192.0.2.1, for=203.0.113.7, for="[fd00::2]"`:  "203.0.113.7",
		"for=192.0.2.1, for=203.0.113.7\nfor=10.0.0.2":     "203.0.113.7",
		`;for=203.0.113.7;;proto=http;`:                    "203.0.113.7",

		// Quoted text is not syntax.
		`for=203.0.113.7;host="a,for=192.0.2.1"`:     "203.0.113.7",
		`for=203.0.113.7;host="a\";for=192.0.2.1\\"`: "203.0.113.7",
		`for="192.0.2.1, for=203.0.113.7`:            "203.0.113.7",
		`x="\, for="[2001:db8::7]:443"`:              "2001:db8::7",

		// As proxies write it, though the RFC does not allow it.
		`for=203.0.113.7:4000; host=example.com:8443`: "203.0.113.7",
		`for=[2001:db8::7]:443`:                       "2001:db8::7",
		`for=2001:db8::7`:                             "2001:db8::7",

		// A hop that names nobody ends the walk.
		`for=192.0.2.1, for=unknown`:               "10.0.0.1",
		`for=192.0.2.1, for=_hidden, for=10.0.0.2`: "10.0.0.2",
		`for=192.0.2.1, proto=https`:               "10.0.0.1",
		`for=192.0.2.1,`:                           "10.0.0.1",
		`for=192.0.2.1;for=203.0.113.7`:            "10.0.0.1",
		`for=192.0.2.1;host=a"`:                    "10.0.0.1",
		`for=192.0.2.1;host="a""b"`:                "10.0.0.1",
		`for=192.0.2.1;secure`:                     "10.0.0.1",
		`for="192.0.2.1:_"`:                        "10.0.0.1",
		`203.0.113.7`:                              "10.0.0.1",
	})
}

// FuzzForwarded gives a client the start of the header and, escaped as a proxy
// would, the host. Neither may change the address that the proxy reports.
func FuzzForwarded(f *testing.F) {
	f.Add(`for="192.0.2.1`, `example.com`)
	f.Add(`for=192.0.2.1;x="\`, `";for=192.0.2.1,\`)
	r := mustResolver(f, Proxies{TrustedProxies: proxyRanges, ClientHeader: "Forwarded"})
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	want := netip.MustParseAddr("2001:db8::7")
	f.Fuzz(func(t *testing.T, sent, host string) {
		if got, _ := r.Client(proxyPeer, map[string][]string{"Forwarded": {sent}}); !got.IsValid() || got.Is4In6() || got.Zone() != "" {
			t.Errorf("%q: client %v", sent, got)
		}
		pair := `host="` + escape.Replace(host[:min(len(host), 255)]) + `"`
		for _, hop := range []string{`for="[2001:db8::7]";` + pair, pair + `;for="[2001:db8::7]"`} {
			line := sent + ", " + hop + ", for=10.0.0.2"
			if got, _ := r.Client(proxyPeer, map[string][]string{"Forwarded": {line}}); got != want {
				t.Errorf("%q: client %v", line, got)
			}
		}
	})
}
