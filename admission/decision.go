package admission

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/weir/weir/internal/engine"
)

// A Request asks a gate for admission. Most callers set Addr and Route alone.
type Request struct {
	// Addr is the client. All clients with the zero Addr share one key.
	Addr netip.Addr

	// Route names one of the policy's routes. Without one, the request meets
	// the policy's Limits alone; an unknown one is refused.
	Route string

	// Endpoint names the kind of work, such as "resize" or "export", so that an Auto
	// limit can cap one kind and spare the others. Without it, each route is one kind.
	// A name that several clients use appears in the log and in [Stats].
	Endpoint string

	// Cost, unless 0, replaces the route's.
	Cost int

	// Class, if it is Normal or Critical, decides in place of the route
	// whether the request may use the reserves.
	Class Class

	// At, unless 0, saves reading the clock for each request of a batch. It
	// must come from Gate.Now: a later time would stop budgets from refilling.
	At Instant

	// Quota, unless nil, points to a zero Quota that Admit and the ticket's
	// later stages keep up to date. It describes the limit that refused, or
	// else the enforced rate or window, failure budgets aside, that has the
	// least left. Its Size is 0 if that is no rate or window.
	Quota *Quota

	// Verified says that a datagram's sender has proved its address. Its
	// datagrams are then active work, which a draining brake lets through.
	Verified bool

	// Keep asks for a live ticket even if the request holds nothing, for the
	// sake of its Refuse, Report and Sniff.
	Keep bool

	// Cached says that a refusal by a limit will be answered from a cache, and
	// is to be counted as that.
	Cached bool
}

// input sets the fields one by one, since copying a struct that has just been
// written stalls the processor.
func (r *Request) input(in *engine.Input) *engine.Input {
	in.Addr, in.Route, in.Cost, in.At, in.Quota = r.Addr, r.Route, r.Cost, int64(r.At), (*engine.Quota)(r.Quota)
	in.Endpoint.Name = r.Endpoint
	switch r.Class {
	case Critical:
		in.Class = engine.AsCritical
	case Normal:
		in.Class = engine.AsNormal
	}
	in.Measure, in.Verified, in.Keep, in.Cached = r.Quota != nil, r.Verified, r.Keep, r.Cached
	return in
}

// An Instant is a reading of one gate's clock, from [Gate.Now].
type Instant int64

// A Decision is a gate's answer. The zero Decision admits.
type Decision struct {
	// Reason says why the request was refused, or with Shadow, why it would
	// have been.
	Reason Reason
	Shadow bool

	// Limit names the limit that refused. If several did, it is the one with
	// the longest wait.
	Limit string

	// RetryAfter is how long to wait. For RateLimited and Banned it is exact:
	// a client that alone spends its budgets is refused until then and
	// admitted then. Where the wait depends on others it is one second, and
	// where waiting cannot help it is 0. For Overloaded it is random, and grows
	// while the overload lasts.
	RetryAfter time.Duration
}

// Admitted reports whether the request may go on.
func (d Decision) Admitted() bool { return d.Reason == 0 || d.Shadow }

func decision(d engine.Decision) Decision {
	return Decision{Reason(d.Reason), d.Shadow, d.Limit, d.RetryAfter}
}

// A Quota is what one key has left of a rate or a window.
type Quota struct {
	Limit     string        // the limit's name
	Size      int           // the burst or the window's count, less any reserve that is out of reach
	Remaining int           // whole tokens
	Period    time.Duration // the window's length, or the time in which the bucket regains Size
	Reset     time.Duration // until all of Size is back
}

// A Reason says why a request was refused. Later releases may add reasons.
type Reason uint8

// The reasons. The zero Reason means that there was no refusal.
const (
	RateLimited       Reason = iota + 1 // a rate or a window is spent
	ClientConcurrency                   // the key has too much in flight, or its last tokens are held
	GroupConcurrency                    // a global limit has too much in flight
	Banned                              // the key passed a limit that has a ban
	TableFull                           // no room for a new key, with when_full: refuse
	TooCostly                           // the cost is negative, or more than a limit ever holds
	Denied                              // on a deny list, or not on an allow list
	DeniedCountry                       // by the country rules
	Braked                              // the brake is on
	TooLarge                            // a body or a datagram is over its bound
	Malformed                           // too short, or not the first bytes required
	UnknownRoute                        // no such route or operation
	SessionLimit                        // no room for another session
	Sniffed                             // a sniffer rejected the peer, or failed
	TimedOut                            // the peer was too slow
	Unavailable                         // the work cannot be taken on just now
	Overloaded                          // an auto cap, or a global cap with a wait, had no slot in time
	Uncharged                           // the program has asked for a charge that cannot be made; the log says why
)

// String returns a code that never changes, such as "rate_limited".
func (r Reason) String() string { return engine.Reason(r).String() }

// MarshalText implements [encoding.TextMarshaler].
func (r Reason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (r *Reason) UnmarshalText(text []byte) error {
	for reason := range engine.Reasons {
		if reason.String() == string(text) {
			*r = Reason(reason)
			return nil
		}
	}
	return fmt.Errorf("reason %.40q: want a code that this release knows, such as rate_limited", text)
}

// An Outcome is how an admitted request ended.
type Outcome uint8

// The outcomes. A request ends OK unless [Ticket.Report] says otherwise.
const (
	OK Outcome = iota
	ClientError
	ServerError
)
