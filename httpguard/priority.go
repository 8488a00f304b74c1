package httpguard

import (
	"net/http"
	"net/netip"
	"slices"

	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/keying"
)

// priorityHeader carries a request's priority from one service to the next.
const priorityHeader = "Weir-Priority"

// withPriority returns r with the header for its class. Any other value is dropped, since
// it may have been copied from a client's request.
func withPriority(r *http.Request, class overload.Class) *http.Request {
	if class == overload.Normal && r.Header[priorityHeader] == nil {
		return r
	}
	marked := *r
	marked.Header = r.Header.Clone()
	if marked.Header == nil {
		marked.Header = http.Header{}
	}
	switch class {
	case overload.High:
		marked.Header.Set(priorityHeader, string(keying.PriorityHigh))
	case overload.Low:
		marked.Header.Set(priorityHeader, string(keying.PriorityLow))
	default:
		marked.Header.Del(priorityHeader)
	}
	return &marked
}

// priorityOf returns the priority that r's caller has asked for, if it is believed, or "".
// A proxy passes on whatever its clients send, so nothing that has been through one is.
func (s *rules) priorityOf(r *http.Request) keying.Priority {
	if s.priorityPeers == nil {
		return ""
	}
	asked := keying.Priority(r.Header.Get(priorityHeader))
	if asked != keying.PriorityHigh && asked != keying.PriorityLow {
		return ""
	}
	isPresent := func(name string) bool { return r.Header[name] != nil }
	if slices.ContainsFunc([]string{s.resolver.Header(), "X-Forwarded-For", "Forwarded", "X-Real-Ip", "Via"}, isPresent) {
		return ""
	}
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	addr := peer.Addr().Unmap().WithZone("")
	if !s.priorityPeers.Contains(addr) || s.resolver.Trusts(addr) {
		return ""
	}
	return asked
}
