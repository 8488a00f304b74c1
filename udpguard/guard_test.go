package udpguard

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/fault"
)

const (
	alice      = "192.0.2.1:1000"
	aliceAgain = "192.0.2.1:2000" // her address, from another port
	neighbour  = "192.0.2.2:1000"
	bob        = "198.51.100.1:1000"
	carol      = "203.0.113.1:1000"
)

func TestOperationsAreFoundByTheirBytes(t *testing.T) {
	r := newRig(t, Config{Policy: limits(), Operations: []Operation{
		{Name: "ping", Match: []Pattern{{Text: "PING"}, {Offset: 2, Hex: "ca fe"}}, MaxDatagram: 8},
		{Name: "long", Match: []Pattern{{Hex: "c0", Mask: "c0"}}, MinDatagram: 3},
	}})
	r.admits(alice, "PING")
	r.admits(alice, "\xff\xff\xca\xfe")
	r.admits(alice, "\xc5..")
	r.drops(alice, "PING.....", admission.TooLarge)
	r.drops(alice, "\xc5.", admission.Malformed)
	r.drops(alice, "\x85..", admission.UnknownRoute)
	r.drops(alice, "PIN", admission.UnknownRoute)
	r.drops(alice, "", admission.UnknownRoute)
	routes := r.Gate().Stats().Routes
	equal(t, "pings", routes[1].OK, 2)
	equal(t, "longs", routes[2].OK, 1)
}

func TestAFunctionCanNameOperations(t *testing.T) {
	r := newRig(t, Config{MinDatagram: 1, Operations: []Operation{{Name: "a"}, {Name: "b", Allow: []string{"192.0.2.1"}}}},
		WithOperation(func(datagram []byte) string { return strings.TrimSpace(string(datagram[:1])) }))
	r.admits(bob, "a")
	r.admits(alice, "b")
	r.drops(bob, "b", admission.Denied)
	r.drops(bob, "c", admission.UnknownRoute)
	r.drops(bob, " ", admission.UnknownRoute)
	r.drops(bob, "", admission.Malformed)
}

func TestAFloodOfOneOperationLeavesTheOthersAlone(t *testing.T) {
	r := newRig(t, Config{Policy: limits(perHour("server", admission.ByGlobal, 10)), Operations: []Operation{
		{Name: "query", Match: text("q"), Limits: []admission.Limit{perHour("queries", admission.ByGlobal, 3)}},
		{Name: "move", Match: text("m")},
	}})
	for i := range 100 {
		equal(t, "a query passes", r.passes(alice, "q"), i < 3)
		r.passes(alice, "unknown")
	}
	for range 7 {
		r.admits(alice, "m")
	}
	r.drops(alice, "m", admission.RateLimited)
}

func TestWithoutSessionsACriticalOperationHasTheReserve(t *testing.T) {
	server := perHour("server", admission.ByGlobal, 2)
	server.Reserve.Count = 1
	r := newRig(t, Config{Policy: limits(server), Operations: []Operation{
		{Name: "renew", Match: text("renew"), Class: admission.Critical}, {Name: "rest"},
	}})
	r.admits(alice, "x")
	r.drops(alice, "x", admission.RateLimited)
	r.admits(alice, "renew")
}

type atlas map[string]string

func (a atlas) Country(addr netip.Addr) (string, bool) { return a[addr.String()], true }

func TestListsAndCountriesComeBeforeAnyState(t *testing.T) {
	c := Config{Sessions: &Sessions{}}
	c.Deny, c.Countries.Deny = []string{"192.0.2.0/24"}, []string{"AQ"}
	r := newRig(t, c, admission.WithGeo(atlas{"198.51.100.1": "AQ"}))
	r.drops(alice, "x", admission.Denied)
	r.drops("[::ffff:192.0.2.1]:1", "x", admission.Denied)
	r.drops(bob, "x", admission.DeniedCountry)
	stats := r.Gate().Stats()
	equal(t, "sessions", stats.Sessions, 0)
	equal(t, "keys", stats.Limits[0].Keys, 0)
	r.admits(carol, "x")
}

func TestTheBrakeRefusesNewcomersButNotAnOpenOperation(t *testing.T) {
	brake := new(admission.Brake)
	r := newRig(t, Config{Sessions: &Sessions{}, Operations: []Operation{{Name: "bye", Match: text("bye"), StayOpen: true}, {Name: "rest"}}},
		admission.WithBrake(brake))
	r.verified(alice)
	check(t, brake.Set(t.Context(), admission.BrakeChange{Mode: admission.BrakeDrain, Actor: "test", Reason: "test"}))
	r.drops(bob, "x", admission.Braked)
	r.admits(alice, "a drain lets her finish")
	equal(t, "a session under the brake", r.hasSession(bob), false)
	check(t, brake.Set(t.Context(), admission.BrakeChange{Mode: admission.BrakeStopNow, Actor: "test", Reason: "test"}))
	r.drops(alice, "x", admission.Braked)
	r.admits(alice, "bye")
	for _, route := range r.Gate().Stats().Routes {
		equal(t, "tickets left open", route.InFlight, 0)
	}
}

func TestUpdateKeepsWhatPeersHaveSpent(t *testing.T) {
	r := newRig(t, Config{Policy: limits(perHour("address", admission.ByAddress, 10))})
	for range 5 {
		r.admits(alice, "x")
	}
	mentions(t, r.Update(Config{Policy: limits(perHour("address", admission.ByAddress, 1)), Workers: -1}), "workers")
	mentions(t, r.Update(Config{Policy: limits(perHour("", admission.ByAddress, 1)), MaxDatagram: 1}), "limits[0].name")
	r.admits(alice, "neither bad update did anything")
	check(t, r.Update(Config{Policy: limits(perHour("address", admission.ByAddress, 3))}))
	r.drops(alice, "x", admission.RateLimited)
}

func TestWrapRefusesWhatItCannotEnforce(t *testing.T) {
	failures := perHour("l", admission.ByAddress, 1)
	failures.Charge = admission.ChargeFailure
	for setting, limit := range map[string]admission.Limit{
		"concurrency": {Name: "l", By: admission.ByGlobal, Concurrency: 1},
		"charge":      failures,
		"by":          perHour("l", admission.ByIdentity("host"), 1),
	} {
		_, err := must(New(Config{Policy: limits(limit)})).Wrap(loopback(t))
		mentions(t, err, "limits[0]."+setting, "Serve")

		g, next := must(New(Config{})), Config{Operations: []Operation{{Name: "op", Limits: []admission.Limit{limit}}}}
		conn, pc := must(g.Wrap(loopback(t))), loopback(t)
		must(g.Wrap(pc))
		check(t, conn.Close())
		mentions(t, g.Update(next), "operations[0].limits[0]."+setting)
		check(t, pc.Close())
		check(t, g.Update(next))
	}
}

func settingsAtFault(err error) string {
	var names []string
	for _, f := range fault.Split(err) {
		names = append(names, f.Setting)
	}
	return strings.Join(names, " ")
}

func TestEveryFaultNamesItsSetting(t *testing.T) {
	on := &Sessions{}
	op := func(op Operation, s *Sessions) Config {
		op.Name = "op"
		return Config{Operations: []Operation{op}, Sessions: s}
	}
	match := func(p Pattern) Config { return op(Operation{Match: []Pattern{p}}, nil) }
	ban := func(peers admission.Peers, s *Sessions) Config {
		l := perHour("l", admission.ByAddress, 1)
		l.Ban, l.For = time.Minute, peers
		return Config{Policy: limits(l), Sessions: s}
	}
	for i, tc := range []struct {
		config Config
		want   string
	}{
		{Config{MaxDatagram: 65536, ReceiveBuffer: -2, Workers: -1, Backlog: -1, Policy: admission.Policy{Mode: "x"}}, "max_datagram receive_buffer workers backlog mode"},
		{Config{MinDatagram: 1501}, "min_datagram"},
		{Config{Policy: admission.Policy{Routes: []admission.Route{{Name: "r"}}}}, "routes"},
		{Config{Policy: admission.Policy{Strict: true}}, "max_datagram receive_buffer workers backlog limits keys.max keys.reserve keys.overflow_rows"},
		{
			Config{Policy: admission.Policy{Strict: true, NoDefaults: true}, MaxDatagram: 1, ReceiveBuffer: 1, Workers: 1, Backlog: 1, Sessions: on},
			"sessions.max sessions.per_address sessions.per_network sessions.amplification sessions.rate sessions.idle sessions.unverified_idle sessions.open sessions.sniff_time",
		},
		{Config{Sessions: &Sessions{Max: budget.None, Rate: budget.Rate{Count: 1}, Idle: 30}}, "sessions.max sessions.rate sessions.idle"},
		{Config{Sessions: on, Policy: limits(admission.Limit{Name: "l", By: admission.ByAddress, Rate: budget.PerSecond(1), IPv4Prefix: 33})}, "limits[0].ipv4_prefix"},
		{Config{Operations: []Operation{{Name: "rest"}, {Name: "a", Match: text("a")}}}, "operations[0].match"},
		{Config{Operations: []Operation{{Match: text("a")}}}, "operations[0].name"},
		{op(Operation{MaxDatagram: 1501, MinDatagram: -1, From: "all"}, nil), "operations[0].max_datagram operations[0].min_datagram operations[0].from"},
		{op(Operation{From: SessionPeer, First: text("a"), MinFirst: 1, Idle: time.Second}, nil), "operations[0].from operations[0].first operations[0].min_first operations[0].idle"},
		{op(Operation{From: VerifiedPeer, First: text("a"), Class: admission.Critical}, on), "operations[0].first"},
		{match(Pattern{}), "operations[0].match[0]"},
		{match(Pattern{Text: "a", Hex: "61"}), "operations[0].match[0]"},
		{match(Pattern{Text: strings.Repeat("a", 65)}), "operations[0].match[0]"},
		{match(Pattern{Hex: "0x61"}), "operations[0].match[0].hex"},
		{match(Pattern{Text: "ab", Offset: 1499}), "operations[0].match[0].offset"},
		{match(Pattern{Text: "ab", Mask: "ff"}), "operations[0].match[0].mask"},
		{match(Pattern{Hex: "81", Mask: "80"}), "operations[0].match[0].mask"},
		{ban("", nil), "limits[0].ban"},
		{ban(admission.VerifiedPeers, nil), "limits[0].for limits[0].ban"},
		{ban(admission.UnverifiedPeers, on), "limits[0].ban"},
		{ban(admission.AllPeers, on), "limits[0].ban"},
	} {
		_, err := tc.config.Resolve()
		equal(t, fmt.Sprint("faults of Resolve in case ", i), settingsAtFault(err), tc.want)
		_, err = New(tc.config)
		equal(t, fmt.Sprint("faults of New in case ", i), settingsAtFault(err), tc.want)
	}
}

func TestOptionsMustFitTheConfig(t *testing.T) {
	name := WithOperation(func([]byte) string { return "a" })
	sniffer := admission.WithSniffer(admission.SnifferFunc(func([]byte) (admission.Hint, error) { return admission.Hint{}, nil }))
	for _, tc := range []struct {
		config Config
		option admission.Option
		want   string
	}{
		{Config{Operations: []Operation{{Name: "a"}, {Name: "b"}}}, nil, "operations[0].match"},
		{Config{}, name, "operations"},
		{Config{Operations: []Operation{{Name: "a", Match: text("a")}}}, name, "operations"},
		{Config{}, WithTag(func(b []byte) []byte { return b }), "sessions"},
		{Config{}, sniffer, "sessions"},
	} {
		must(tc.config.Resolve())
		_, err := New(tc.config, tc.option)
		equal(t, "faults", settingsAtFault(err), tc.want)
	}
}

func TestResolveIsStableAndLeavesItsInputAlone(t *testing.T) {
	for _, build := range []func() Config{
		func() Config { return Config{} },
		func() Config { return Config{Sessions: &Sessions{}} },
		func() Config {
			return Config{Sessions: &Sessions{}, Policy: limits(perHour("address", admission.ByAddress, 5)), Operations: []Operation{
				{Name: "a", Match: text("a"), Limits: []admission.Limit{perHour("own", admission.ByNetwork, 1)}},
				{Name: "b", Use: []string{"own"}},
			}}
		},
	} {
		given := build()
		once := must(given.Resolve())
		if !reflect.DeepEqual(given, build()) {
			t.Errorf("Resolve changed its input to %+v", given)
		}
		once.Strict = true // nothing is left to a default
		if twice := must(once.Resolve()); !reflect.DeepEqual(once, twice) {
			t.Errorf("resolved once:\n%+v\ntwice:\n%+v", once, twice)
		}
		check(t, must(must(New(once)).Wrap(loopback(t))).Close())
	}
}

func TestPrepareChangesNothingUntilItsCommit(t *testing.T) {
	r, next := newRig(t, Config{}), Config{MaxDatagram: 1}
	next.Deny = []string{"198.51.100.1"}
	commit := must(r.Prepare(next))
	r.admits(bob, "12")
	commit()
	r.drops(alice, "12", admission.TooLarge)
	r.drops(bob, "1", admission.Denied)
}
