package udpguard_test

import (
	"bytes"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/testkit/testudp"
	"github.com/weir/weir/udpguard"
)

type retryRig struct {
	guard *udpguard.Guard
	retry func(net.Addr) bool
	now   time.Time
}

func newRetryRig(t *testing.T, c udpguard.Config) *retryRig {
	r := new(retryRig)
	var err error
	r.guard, err = udpguard.New(c, admission.WithClock(func() time.Time { return r.now }), admission.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	if r.retry, err = r.guard.QUICRetry(budget.Rate{}); err != nil {
		t.Fatal(err)
	}
	return r
}

// unproved returns how many of n clients in a network start without a Retry.
func (r *retryRig) unproved(network, n int) (count int) {
	for i := range n {
		if !r.retry(&net.UDPAddr{IP: net.IPv4(10, byte(network>>8), byte(network), byte(i)), Port: 443}) {
			count++
		}
	}
	return count
}

func TestOneNetworkCannotMakeTheOthersRetry(t *testing.T) {
	r := newRetryRig(t, udpguard.Config{})
	if busy, other := r.unproved(0, 1000), r.unproved(1, 5); busy != 10 || other != 5 {
		t.Errorf("%d and %d started unproved, want 10 and 5", busy, other)
	}
}

func TestAFloodFromEverywhereMustRetry(t *testing.T) {
	r := newRetryRig(t, udpguard.Config{})
	for range 2 {
		total := 0
		for network := range 10_000 {
			total += r.unproved(network, 1)
		}
		if total != 100 {
			t.Errorf("%d started unproved in a second, want 100", total)
		}
		r.now = r.now.Add(time.Second)
	}
}

func TestRetryFollowsTheGuardsGlobalLimits(t *testing.T) {
	for by, want := range map[admission.By]int{admission.ByGlobal: 0, admission.ByAddress: 1} {
		r := newRetryRig(t, udpguard.Config{Policy: admission.Policy{Limits: []admission.Limit{{Name: "limit", By: by, Rate: budget.PerSecond(1)}}}})
		for range 2 {
			r.guard.Gate().Admit(admission.Request{})
		}
		for _, want := range []int{want, want, 1} {
			if got := r.unproved(0, 1); got != want {
				t.Errorf("by %s, at %v: %d started unproved, want %d", by, r.now.Sub(time.Time{}), got, want)
			}
			r.now = r.now.Add(500 * time.Millisecond)
		}
	}
}

func TestQUICWithSessionsIsAnErrorOrAWarning(t *testing.T) {
	var log bytes.Buffer
	g, err := udpguard.New(udpguard.Config{Sessions: &udpguard.Sessions{}}, admission.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	if err != nil {
		t.Fatal(err)
	}
	_, err = g.QUICRetry(budget.PerSecond(-1))
	if err == nil || !strings.Contains(err.Error(), "sessions: on") || !strings.Contains(err.Error(), "unproved") {
		t.Errorf("got %v", err)
	}
	conn, err := g.Wrap(testudp.Listen(t, "127.0.0.1"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	for _, c := range []struct {
		datagram string
		warnings int
	}{{"\xc0", 0}, {"\xff\xff\xff\xffI", 0}, {"\xd0\x6b\x33\x43\xcf", 1}, {"\xc0\x00\x00\x00\x01", 1}} {
		_, _, _ = conn.WriteMsgUDP([]byte(c.datagram), nil, conn.LocalAddr().(*net.UDPAddr))
		if got := strings.Count(log.String(), "QUICRetry"); got != c.warnings {
			t.Errorf("after %q: %d warnings, want %d", c.datagram, got, c.warnings)
		}
	}
}
