package admission_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	. "github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
)

// stall takes every slot that some addresses can get, and never gives one back.
func (r *rig) stall(addresses int, format string) (slots int) {
	for i := range addresses { // one after another, which gets the most
		for r.clock.Advance(time.Minute); ; slots++ {
			if _, d := r.Admit(from(fmt.Sprintf(format, i/256, i%256))); !d.Admitted() {
				break
			}
		}
	}
	return slots
}

func TestStalledRequestsLeaveRoomForEverybodyElse(t *testing.T) {
	auto := limits(Limit{Name: "server", By: ByGlobal, Concurrency: budget.Auto})
	for format, addresses := range map[string]int{"2001:db8:1:%x%x::1": 9, "11.%d.%d.1": 300, "12.%d.%d.1": 500, "2001:db8:1:%02x%02x::1": 2000} {
		for _, p := range []Policy{{}, auto} {
			r := newRig(t, p)
			if slots := r.stall(addresses, format); slots < 900 {
				t.Errorf("%s took only %d slots", format, slots)
			}
			for i := range 30 { // all at once, and each from a network of its own
				r.start(from(fmt.Sprintf("198.18.%d.1", i)))
			}
		}
	}
}

func TestALoneCallerGetsAllOfASmallCapAndMostOfALargeOne(t *testing.T) {
	for slots, least := range map[int]int{1: 1, 4: 4, 20: 20, 100: 95, 4096: 3072} {
		r := newRig(t, limits(Limit{Name: "l", By: ByGlobal, Concurrency: slots, ShareBy: ByNetwork}))
		if got := r.stall(1, "11.%d.%d.1"); got < least || got > slots {
			t.Errorf("%d of %d", got, slots)
		}
	}
}

func TestAWaiterThatHoldsTooMuchKeepsNobodyElseWaiting(t *testing.T) {
	inLobby(t, limits(Limit{Name: "l", By: ByGlobal, Concurrency: 100, Wait: time.Hour}), func(l *lobby) {
		for i := range 96 {
			l.send(fmt.Sprint(i), from(alice))
		}
		want(l.t, "admitted", len(l.ended), 95)
		l.ended = nil
		l.send("other", from(bob))
		l.done("other")
		l.after(0, "other in at 0s")
		l.done("94")
		l.after(0, "95 in at 0s")
	})
}

func TestAddingLimitsTakesNoRoomFromABusyOne(t *testing.T) {
	hourly := Limit{Name: "busy", By: ByAddress, Window: budget.PerHour(5)}
	p := Policy{NoDefaults: true, Keys: budget.Keys{Max: 10_000, WhenFull: budget.Refuse}, Limits: []Limit{hourly}}
	r, served := newRig(t, p), 0
	const perHour = 4000
	for i := range 2 * perHour {
		if i == perHour {
			for _, name := range []string{"a", "b", "c", "d"} {
				p.Routes = append(p.Routes, Route{Name: name, Limits: []Limit{{Name: name, By: ByAddress, Rate: budget.PerSecond(1)}}})
			}
			r.update(p)
		}
		r.clock.Advance(time.Hour / perHour)
		served += r.admits(1, Request{Addr: netip.AddrFrom4([4]byte{11, byte(i >> 8), byte(i), 1})})
	}
	want(t, "served", served, 2*perHour)
	rooms := func() (sum, least int) {
		least = p.Keys.Max
		for _, l := range r.Stats().Limits {
			sum, least = sum+l.MaxKeys, min(least, l.MaxKeys)
		}
		return sum, least
	}
	if sum, least := rooms(); sum > p.Keys.Max || least < 1000 {
		t.Errorf("the rooms add up to %d, and the least is %d", sum, least)
	}

	p.Limits = []Limit{hourly}
	p.Limits[0].MaxKeys = 8000
	r = newRig(t, p)
	want(t, "a stated room, and a share of the rest", [2]int{r.limit("busy").MaxKeys, r.limit("a").MaxKeys}, [2]int{8000, 500})
	p.Limits[0].MaxKeys = 10_001
	wantFaults(t, p, "keys.max")
}

func TestAnExceptionToTheDenyList(t *testing.T) {
	r := newRig(t, Policy{Deny: []string{"10.0.0.0/8"}, DenyExcept: []string{"10.1.0.0/16"}})
	for addr, reason := range map[string]Reason{"10.2.0.1": Denied, "10.1.0.1": 0, "::ffff:10.1.0.1": 0, "2002:a01:1::1": Denied} {
		want(t, addr, r.ask(from(addr)).Reason, reason)
	}
	want(t, "SetLists", r.SetLists(Lists{Deny: []string{"10.1.0.1"}}), nil)
	want(t, "an operator's entry", r.ask(from("10.1.0.1")).Reason, Denied)
}
