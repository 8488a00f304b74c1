package proxy

import (
	"net"
	"testing"
)

func TestAnUpstreamWithNoPortCanBeTheProxyItself(t *testing.T) {
	for to, own := range map[string]int{"http://127.0.0.1": 80, "localhost": 80, "h2c://localhost": 80, "https://localhost": 443, "unix:/run/app.sock": 0} {
		for _, port := range []int{80, 443, 8080} {
			if got := must(ParseUpstream(to)).isListener(&net.TCPAddr{IP: net.IPv4zero, Port: port}); got != (port == own) {
				t.Errorf("--to %s --listen :%d: taken for a circle is %v", to, port, got)
			}
		}
	}
}
