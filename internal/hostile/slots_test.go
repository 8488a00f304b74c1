package hostile

import (
	"io"
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/testkit/testpeer"
	"github.com/weir/weir/udpguard"
)

// byAddressAlone leaves a policy's limits no notion of a network.
func byAddressAlone(limits []admission.Limit) []admission.Limit {
	limits = slices.DeleteFunc(limits, func(l admission.Limit) bool { return l.By == admission.ByNetwork })
	for i := range limits {
		limits[i].ShareBy = ""
	}
	return limits
}

func (s *scene) stallTarget() target {
	if s.control {
		return s.target(admission.Policy{NoDefaults: true, Limits: byAddressAlone(s.defaults())})
	}
	return s.target(admission.Policy{})
}

// stalls has the attackers take their slots one after another, which gets them
// the most. Then 50 honest clients are in flight at once.
func stalls(attackers int, address func(int) netip.Addr) func(*scene) {
	return func(s *scene) {
		server := s.stallTarget()
		for i := range attackers {
			s.stall(server, address(i))
		}
		for range 50 {
			leave := server.enter(s.anybody())
			if s.honest(leave != nil); leave != nil {
				s.Cleanup(leave)
			}
		}
	}
}

// unread is the response to a client that never reads.
type unread struct {
	discard
	gone <-chan struct{}
}

func (u unread) Write([]byte) (int, error) {
	<-u.gone
	return 0, io.ErrClosedPipe
}

// neverReading counts the honest requests that come after the default write timeout.
func neverReading(s *scene) {
	synctest.Test(s.T, func(t *testing.T) {
		c := httpguard.Config{Policy: admission.Policy{NoDefaults: true, Limits: []admission.Limit{{Name: "server", By: admission.ByGlobal, Concurrency: 4}}}}
		if s.control {
			c.WriteTimeout = budget.None
		}
		large, served := make([]byte, 1<<20), false
		h := must(httpguard.New(c, quiet)).Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if _, err := w.Write(large); err == nil {
				served = true
			}
		}))
		for i := range 4 {
			go h.ServeHTTP(unread{discard{}, t.Context().Done()}, get(inNetwork(i)))
		}
		time.Sleep(61 * time.Second)
		for range 50 {
			served = false
			h.ServeHTTP(discard{}, get(s.anybody()))
			s.honest(served)
		}
	})
}

// rotation uses the default limits. Only UDP's have a global rate, so the others
// are given one.
func rotation(s *scene) {
	limits, rate := s.defaults(), 200_000
	if s.guard != "UDP" {
		rate = 5000
		limits = append(limits, admission.Limit{Name: "total", By: admission.ByGlobal, Rate: budget.PerSecond(rate), Burst: 4 * rate})
	}
	if s.control {
		limits = byAddressAlone(limits)
	}
	server, requests := s.target(admission.Policy{NoDefaults: true, Limits: limits}), 60_000
	if s.guard == "UDP" {
		requests = 200_000
	}
	for i := range requests {
		s.Advance(time.Second / time.Duration(2*rate))
		if server.visit(inSite(1, i)); s.rng.IntN(100) == 0 {
			s.honest(server.visit(s.anybody()))
		}
	}
}

// forgedFlood sends 400,000 datagrams a second, half of them from an honest
// peer's address. In the control nobody is verified.
func forgedFlood(s *scene) {
	g := must(udpguard.New(udpguard.Config{Sessions: &udpguard.Sessions{}}, s.options()...))
	send, peers := testpeer.UDP(s, g.Wrap), make([]netip.AddrPort, 50)
	for i := range peers {
		peers[i] = netip.AddrPortFrom(s.anybody(), 1024)
		if s.honest(send(peers[i])); !s.control {
			must(0, g.Verify(peers[i]))
		}
	}
	for i := range 1_000_000 / min(s.shrink, 8) {
		s.Advance(time.Second / 400_000)
		peer, forged := peers[s.rng.IntN(len(peers))], s.anybody()
		if i%2 == 0 {
			forged = peer.Addr()
		}
		if send(netip.AddrPortFrom(forged, 2048)); s.rng.IntN(100) == 0 {
			s.honest(send(peer))
		}
	}
}

// deniedRange has no exception in its control.
func deniedRange(s *scene) {
	p := admission.Policy{Deny: []string{"10.0.0.0/7"}, DenyExcept: []string{"10.0.0.0/24"}}
	if s.control {
		p.DenyExcept = nil
	}
	server := s.target(p)
	for i := range 50 {
		s.honest(server.visit(netip.AddrFrom4([4]byte{10, 0, 0, byte(i)})))
		s.overAdmitted = s.overAdmitted || server.visit(inNetwork(i))
	}
}
