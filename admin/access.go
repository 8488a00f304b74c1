package admin

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
)

// The routes of the handler's own gate. A hostile site can make an operator's
// browser send requests from an allowed address, so whatever such a site can
// reach has a budget apart from the endpoints': it cannot lock the operator out.
const (
	routeAPI     = "api"
	routePage    = "page"
	routeForeign = "cross-site"
)

func ownPolicy(allow []string) admission.Policy {
	requests := func(name string) admission.Limit {
		return admission.Limit{Name: name, By: admission.ByAddress, Rate: budget.PerSecond(20), Burst: 200, Concurrency: 32}
	}
	guesses := admission.Limit{Name: "wrong-tokens", By: admission.ByAddress, Rate: budget.PerMinute(10), Charge: admission.ChargeFailure}
	return admission.Policy{
		Allow: allow, NoDefaults: true, Keys: budget.Keys{Max: 16384},
		Routes: []admission.Route{
			{Name: routeAPI, Limits: []admission.Limit{requests("requests"), guesses}},
			{Name: routePage, Limits: []admission.Limit{requests("pages")}},
			{Name: routeForeign},
		},
	}
}

// admit decides whether r gets in. The ticket's Done is due either way.
func (h *Handler) admit(response http.Header, r *http.Request, isPage bool) (admission.Ticket, error) {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // a peer with no address is on no allow list
	request := admission.Request{Addr: peer.Addr(), Route: routeAPI, Keep: true}
	foreign := h.checkSite(r, isPage)
	if foreign != nil {
		request.Route = routeForeign
	} else if isPage {
		request.Route = routePage
	}

	ticket, decision := h.gate.Admit(request)
	switch {
	case decision.Reason == admission.Denied:
		return ticket, failf(http.StatusForbidden, "this address is not allowed")
	case !decision.Admitted():
		seconds := max(1, int((decision.RetryAfter+time.Second-1)/time.Second))
		response.Set("Retry-After", strconv.Itoa(seconds))
		return ticket, failf(http.StatusTooManyRequests, "over the limit %q; try again in %d s", decision.Limit, seconds)
	case foreign != nil:
		ticket.Refuse(admission.Denied)
		return ticket, foreign
	case isPage: // it holds no data, and is where the token is typed
		return ticket, nil
	}

	scheme, offered, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	guessed := strings.EqualFold(scheme, "Bearer")
	if guessed && h.config.Token.matches(strings.TrimSpace(offered)) {
		ticket.Succeed()
		return ticket, nil
	}
	if guessed {
		ticket.Fail()
	}
	ticket.Refuse(admission.Denied)
	response.Set("WWW-Authenticate", `Bearer realm="weir"`)
	return ticket, failf(http.StatusUnauthorized, "the token is wrong or missing; send it as Authorization: Bearer TOKEN")
}

var crossOrigin http.CrossOriginProtection

// checkSite refuses what a browser sends on behalf of another site, except that
// a link may lead to the page.
func (h *Handler) checkSite(r *http.Request, isPage bool) error {
	host := foldHost((&url.URL{Host: r.Host}).Hostname())
	if _, err := netip.ParseAddr(host); err != nil && host != "localhost" && !slices.Contains(h.config.Hosts, host) {
		return failf(http.StatusForbidden, "unknown host name; use an IP address, or add the name to admin.Config.Hosts")
	}
	if isPage && r.Header.Get("Sec-Fetch-Dest") == "document" {
		return nil
	}
	// The standard check lets every GET through, so it is told of a POST.
	if crossOrigin.Check(&http.Request{Method: http.MethodPost, Host: r.Host, URL: r.URL, Header: r.Header}) != nil {
		return failf(http.StatusForbidden, "requests from other sites are refused")
	}
	return nil
}

func foldHost(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }
