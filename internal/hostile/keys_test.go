package hostile

import (
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/testkit/testpeer"
	"github.com/weir/weir/keying"
	"github.com/weir/weir/tcpguard"
)

// hourly adds a limit of 5 an hour by address to others. The control has no limits.
func (s *scene) hourly(others ...admission.Limit) admission.Policy {
	if s.control {
		return admission.Policy{NoDefaults: true}
	}
	return admission.Policy{NoDefaults: true, Keys: s.keys(), Limits: append(others, admission.Limit{Name: "hourly", By: admission.ByAddress, Window: budget.PerHour(5)})}
}

// anHour brings new clients at a steady pace, each for one request. One greedy
// client asks throughout, and an hour overlaps at most two of its windows.
func (s *scene) anHour(server target, clients int) {
	s.asked, s.served = 0, 0
	greedy := 0
	for i := range clients {
		s.Advance(time.Hour / time.Duration(clients))
		if i%50 == 0 && server.visit(inNetwork(0)) {
			greedy++
		}
		s.honest(server.visit(s.anybody()))
	}
	s.overAdmitted = s.overAdmitted || greedy > 2*5
}

// churn measures the second hour, in which keys lapse as fast as they come.
func churn(load float64) func(*scene) {
	return func(s *scene) {
		server := s.target(s.hourly())
		for range 2 {
			s.anHour(server, int(load*float64(s.keys().Max)))
		}
	}
}

func oneLinerChurn(perSecond int) func(*scene) {
	return func(s *scene) {
		if s.shrink > 1 {
			s.Skip("the tables of Limit have one size; run make attacks")
		}
		server := behind(httpguard.Limit(5, time.Hour, s.options()...))
		if s.control {
			server = s.target(s.hourly())
		}
		for range 2 {
			s.anHour(server, perSecond*3600)
		}
	}
}

func reloadBesideChurn(s *scene) {
	p := s.hourly(s.defaults()...)
	server := s.target(p)
	s.anHour(server, 150_000/s.shrink)
	for i := range 4 {
		p.Limits = append(p.Limits, admission.Limit{Name: fmt.Sprint("added", i), By: admission.ByAddress, Rate: budget.PerSecond(100)})
	}
	must(0, server.update(p))
	for range 2 {
		s.anHour(server, 150_000/s.shrink)
	}
}

// floodOfKeys sends from twice as many /64s as the table holds. The newcomers are
// then served by the overflow rows, so their number is not shrunk.
func floodOfKeys(s *scene) {
	p := s.hourly()
	p.Keys.OverflowRows = 0
	server, greedy := s.target(p), 0
	for i := range 2 * s.keys().Max {
		s.Advance(100 * time.Microsecond)
		if i%50 == 0 && server.visit(inNetwork(0)) {
			greedy++
		}
		server.visit(inSite(i, i>>16))
	}
	s.overAdmitted = greedy > 5
	for range 2000 {
		s.honest(server.visit(s.anybody()))
	}
}

// guessing has one /48 guess as fast as the default limits let it, and then ten
// times a second for an hour, in which somebody logs in every second. The control
// counts failures by address and by account alone.
func guessing(preset httpguard.Preset) func(*scene) {
	return func(s *scene) {
		failures := func(name string, by admission.By, window budget.Rate) admission.Limit {
			return admission.Limit{Name: name, By: by, Window: window, Charge: admission.ChargeFailure}
		}
		site := failures("guesses.site", admission.ByNetwork, budget.PerMinute(20))
		site.IPv4Prefix, site.IPv6Prefix = 20, 48
		limits := []admission.Limit{
			failures("account", admission.ByIdentity("user"), budget.PerHour(5)),
			failures("guesses", admission.ByAddress, budget.PerMinute(5)),
			failures("guesses.network", admission.ByNetwork, budget.PerMinute(10)),
			site,
		}
		route, keys := httpguard.Route{Name: "login", Match: []string{"/"}, Limits: limits}, s.keys()
		switch {
		case s.control:
			route.Limits = limits[:2]
		case preset != "":
			route.Preset, route.Limits = preset, limits[:1]
			keys = budget.Keys{} // the preset's numbers are meant for a table of the real size
		}
		login := s.login(route, keys)
		guesses := 0
		guess := func() {
			guesses++
			login(inSite(1, guesses), "invented"+strconv.Itoa(guesses), false)
		}
		for range 320_000 / s.shrink {
			s.Advance(time.Second / 2800)
			guess()
		}
		for i := range 36_000 / min(s.shrink, 8) {
			s.Advance(time.Second / 10)
			if guess(); i%10 == 0 {
				s.honest(login(s.anybody(), strconv.Itoa(i), true))
			}
		}
	}
}

// login returns a function that tries a password, and reports whether it was checked.
func (s *scene) login(route httpguard.Route, keys budget.Keys) func(from netip.Addr, user string, correct bool) bool {
	if s.guard == "TCP" {
		p := admission.Policy{NoDefaults: true, Keys: keys, Limits: append(s.defaults(), route.Limits...)}
		connect := testpeer.TCP(s, must(tcpguard.New(tcpguard.Config{Policy: p}, s.options()...)).Wrap)
		return func(from netip.Addr, user string, correct bool) bool {
			c := connect(from)
			if c == nil {
				return false
			}
			defer c.Close()
			checked := tcpguard.Identify(c, keying.ID("user", user)).Admitted()
			if checked && !correct {
				tcpguard.Fail(c)
			}
			return checked
		}
	}
	g := must(httpguard.New(httpguard.Config{Policy: admission.Policy{Keys: keys}, Routes: []httpguard.Route{route}}, s.options()...))
	return func(from netip.Addr, user string, correct bool) (checked bool) {
		g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if checked = httpguard.Identify(w, r, keying.ID("user", user)); checked && !correct {
				w.WriteHeader(http.StatusUnauthorized)
			}
		})).ServeHTTP(discard{}, get(from))
		return checked
	}
}
