package admission

import (
	"log/slog"
	"net/netip"
	"time"

	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/internal/option"
)

// An Option hands code to a gate or a guard. Options survive Update. The
// guards' constructors take the options of this package beside their own.
type Option = option.Option

type settings struct {
	name      string
	now       func() time.Time
	logger    *slog.Logger
	observers []func(Event)
	brake     *Brake
	geo       Geo
	sniffer   Sniffer
	store     *ledger.Ledger
	state     *State
	shadowAll bool
}

func set(f func(*settings)) Option { return option.For[settings]{Set: f} }

// WithName names the gate in logs, metrics and the operator's page. It tells
// two guards of one protocol apart.
func WithName(name string) Option { return set(func(s *settings) { s.name = name }) }

// WithClock replaces the monotonic clock, for tests and replays.
func WithClock(now func() time.Time) Option { return set(func(s *settings) { s.now = now }) }

// WithLogger sends the security log to l, in place of [slog.Default].
func WithLogger(l *slog.Logger) Option { return set(func(s *settings) { s.logger = l }) }

// WithObserver calls f for every refusal, real or shadowed, on the goroutine
// that was refused. It runs at the rate of a flood, so it must be quick.
// Observers add up.
func WithObserver(f func(Event)) Option {
	return set(func(s *settings) { s.observers = append(s.observers, f) })
}

// WithBrake puts the gate under b. A tenant's brake applies to requests that
// supply keying.ID("tenant", ...).
func WithBrake(b *Brake) Option { return set(func(s *settings) { s.brake = b }) }

// WithGeo supplies the database for the policy's country rules.
func WithGeo(g Geo) Option { return set(func(s *settings) { s.geo = g }) }

// WithSniffer supplies the sniffer for [Ticket.Sniff].
func WithSniffer(sniffer Sniffer) Option { return set(func(s *settings) { s.sniffer = sniffer }) }

// WithShadow starts the gate with its kill switch on or off; see [Gate.SetShadow].
func WithShadow(on bool) Option { return set(func(s *settings) { s.shadowAll = on }) }

// A Geo knows the countries of addresses. Package keying/geo has one.
type Geo interface {
	// Country returns addr's upper-case ISO code, or "" if it has none. ok is
	// false when no database is loaded; country rules then refuse everybody.
	Country(addr netip.Addr) (code string, ok bool)
}

// An Event is a refusal, as an observer sees it.
type Event struct {
	Gate  string
	Route string // empty outside any route

	Reason Reason
	Limit  string // empty unless a limit refused
	Shadow bool   // the request was admitted all the same

	// Network is the client's IPv4 /24 or IPv6 /48, never its address. It is
	// the zero Prefix for a client that has none.
	Network netip.Prefix
}
