package proxy

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/keying"
)

// peers are the proxies that a policy trusts, and the header in which they name the client.
type peers struct {
	trusted *addrlist.Set
	header  string
}

func newPeers(p keying.Proxies) *peers {
	return &peers{
		trusted: addrlist.LoadTrusted("", p.TrustedProxies, new(fault.List), p.TrustedProxyFiles...), // the guard reports the faults
		header:  http.CanonicalHeaderKey(cmp.Or(p.ClientHeader, "X-Forwarded-For")),
	}
}

// peer returns the address in remote, which has a port, and whether it is a trusted proxy's.
func (p *peers) peer(remote string) (addr netip.Addr, trusted bool) {
	from, _ := netip.ParseAddrPort(remote)
	addr = from.Addr().Unmap().WithZone("")
	return addr, p.trusted.Contains(addr)
}

// Besides X-Forwarded-*, these are where frameworks look for what a proxy has seen.
var forwardingHeaders = []string{
	"Forwarded", "Forwarded-For", "X-Forwarded", "X-Real-Ip", "X-Client-Ip", "Client-Ip", "X-Cluster-Client-Ip", "True-Client-Ip",
	"Cf-Connecting-Ip", "Fastly-Client-Ip", "Cloudfront-Viewer-Address", "X-Original-Forwarded-For", "X-Original-Url", "X-Rewrite-Url",
}

func (p *peers) isForwarding(name string) bool {
	return strings.HasPrefix(name, "X-Forwarded-") || name == p.header || slices.Contains(forwardingHeaders, name)
}

// forward sets out's forwarding headers. Those of in are kept only if its peer is trusted.
func (p *peers) forward(in *http.Request, out http.Header) {
	addr, trusted := p.peer(in.RemoteAddr)
	for name, values := range in.Header {
		// CGI and WSGI servers read X_Real_IP as X-Real-IP. No proxy writes it that
		// way, so it is the client's own even behind a trusted one.
		dashed := name
		if strings.Contains(name, "_") && name != p.header {
			dashed = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
		}
		switch {
		case !p.isForwarding(dashed):
		case trusted && dashed == name:
			out[name] = values
		default:
			delete(out, name)
		}
	}
	out["X-Forwarded-For"] = []string{strings.Join(append(slices.Clip(out["X-Forwarded-For"]), addr.String()), ", ")}
	if out["X-Forwarded-Host"] == nil {
		out["X-Forwarded-Host"] = []string{in.Host}
	}
	if out["X-Forwarded-Proto"] == nil {
		out["X-Forwarded-Proto"] = []string{"http"}
		if in.TLS != nil {
			out["X-Forwarded-Proto"][0] = "https"
		}
	}
}
