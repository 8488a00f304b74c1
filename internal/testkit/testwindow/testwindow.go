// Package testwindow holds a sliding window to an exact log of what was spent when.
package testwindow

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/weir/weir/admission"
)

// Period is that of the window.
const Period = time.Minute

// A Subject is gates that share one sliding window by address, with the unit "tokens".
type Subject struct {
	Gates []*admission.Gate
	Pass  func(time.Duration)

	// Now, if set, tells the time, for gates that take some themselves. Slack is then
	// how many tokens they may admit beyond a tenth.
	Now   func() time.Duration
	Slack int
}

type spent struct {
	at     time.Duration
	tokens int
	ticket admission.Ticket
}

// Check makes random requests, and settles some for less. It fails if one is refused
// that the last period had room for, or if a period has over a tenth too much. A count
// of up to 20 must be exact.
func Check(t *testing.T, seed uint64, build func(count int) Subject) {
	t.Helper()
	rng := rand.New(rand.NewPCG(seed, 26))
	count := []int{2, 20, 50, 1000, 1 << 24}[seed%5]
	s, most := build(count), count
	if count > 20 {
		most += count/10 + s.Slack
	}
	var now, gap time.Duration
	var log []spent
	var largest, refusals int
	for step := range 1000 {
		if step%100 == 0 { // another pace, at about the limit or far over it
			largest = max(count/[]int{2, 15, 40, 200}[rng.IntN(4)], 1)
			gap = Period * time.Duration(largest) / time.Duration(count*[]int{1, 1, 3, 50}[rng.IntN(4)])
		}
		pause := time.Duration(rng.Int64N(int64(gap))).Truncate(time.Millisecond)
		s.Pass(pause)
		now += pause
		cost := 1 + rng.IntN(largest)
		ticket, _ := s.Gates[rng.IntN(len(s.Gates))].Admit(admission.Request{Addr: netip.IPv6Loopback()})
		d := ticket.Spend("tokens", cost)
		ticket.Done()
		if s.Now != nil {
			now = s.Now()
		}
		for len(log) > 0 && log[0].at+Period <= now {
			log = log[1:]
		}
		sum := cost
		for _, earlier := range log {
			sum += earlier.tokens
		}
		switch {
		case !d.Admitted() && sum <= count:
			t.Fatalf("seed %d, step %d: refused what would make %d of %d: %+v", seed, step, sum, count, d)
		case !d.Admitted():
			refusals++
		case sum > most:
			t.Fatalf("seed %d, step %d: admitted %d in a period, for a count of %d", seed, step, sum, count)
		default:
			log = append(log, spent{now, cost, ticket})
		}
		if len(log) > 0 && rng.IntN(8) == 0 {
			if e := &log[rng.IntN(len(log))]; e.ticket != (admission.Ticket{}) {
				e.tokens = rng.IntN(e.tokens)
				e.ticket.Settle("tokens", e.tokens)
				e.ticket = admission.Ticket{}
				s.Pass(0)
			}
		}
	}
	if refusals == 0 {
		t.Errorf("seed %d never reached the limit", seed)
	}
}
