package udpguard

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/keying"
)

// An Operation is a kind of datagram with rules of its own.
type Operation struct {
	// Name is unique among the operations, and spelled like a limit's.
	Name string `yaml:"name"`

	// Match selects the datagrams that fit any of its patterns. The first
	// operation that matches wins, and the last may leave Match out to take all
	// the rest. With [WithOperation], every operation leaves it out.
	Match []Pattern `yaml:"match" weir:"nonzero"`

	// MinDatagram and MaxDatagram narrow the Config's.
	MinDatagram int `yaml:"min_datagram" weir:"bytes"`
	MaxDatagram int `yaml:"max_datagram" weir:"bytes"`

	// These are as in [admission.Route]. With sessions on, Critical counts only
	// for a verified peer; see [Sessions].
	Class    admission.Class   `yaml:"class"`
	Priority keying.Priority   `yaml:"priority"`
	Limits   []admission.Limit `yaml:"limits"`
	Use      []string          `yaml:"use"`
	Cost     int               `yaml:"cost" weir:"nonzero"`
	Allow    []string          `yaml:"allow"`
	StayOpen bool              `yaml:"stay_open"`

	// From says who may send the operation; by default Anybody. It and the
	// settings below need sessions.
	From Sender `yaml:"from"`

	// First and MinFirst are the gate for a datagram from a peer with no session.
	// It must fit one of the patterns, if there are any, and have at least
	// MinFirst bytes.
	First    []Pattern `yaml:"first" weir:"nonzero"`
	MinFirst int       `yaml:"min_first" weir:"bytes"`

	// Idle replaces [Sessions.Idle] for datagrams of this operation.
	Idle time.Duration `yaml:"idle"`
}

// A Sender is a kind of peer.
type Sender string

// The kinds of peer, each narrower than the one before.
const (
	Anybody      Sender = "anybody"  // the datagram may open a session
	SessionPeer  Sender = "session"  // the peer has a session already
	VerifiedPeer Sender = "verified" // the peer is verified, or shows the tag of one that is
)

// An operation is a compiled Operation.
type operation struct {
	name             string
	match, first     patterns
	minSize, maxSize int
	minFirst         int
	idle             time.Duration

	needsSession, needsProof bool
	critical                 bool
	class                    overload.Class // in the backlog
}

// compileOperations also spells out the operations' defaults. A Config with
// none gets one without a name, which takes every datagram.
func (r *rules) compileOperations(k *checker) {
	c := &r.config
	if len(c.Operations) == 0 {
		r.operations = []operation{k.operation("", &Operation{}, c)}
		return
	}
	r.operations = make([]operation, len(c.Operations))
	r.byName = make(map[string]*operation, len(c.Operations))
	for i := range c.Operations {
		r.operations[i] = k.operation(fmt.Sprintf("operations[%d]", i), &c.Operations[i], c)
		r.byName[c.Operations[i].Name] = &r.operations[i]
		r.hasCritical = r.hasCritical || r.operations[i].critical
	}

	if r.hasPatterns() {
		*k.List = append(*k.List, r.unreachable()...)
	}
}

func (k *checker) operation(at string, op *Operation, c *Config) operation {
	if op.MaxDatagram != 0 && (op.MaxDatagram < max(c.MinDatagram, 1) || op.MaxDatagram > c.MaxDatagram) {
		k.Addf(at+".max_datagram", "%d is out of range; want the guard's min_datagram to its max_datagram (%d to %d)", op.MaxDatagram, c.MinDatagram, c.MaxDatagram)
		op.MaxDatagram = 0
	}
	op.MaxDatagram = cmp.Or(op.MaxDatagram, c.MaxDatagram)
	k.size(at+".min_datagram", op.MinDatagram, op.MaxDatagram)
	k.size(at+".min_first", op.MinFirst, op.MaxDatagram)
	op.MinDatagram = max(op.MinDatagram, min(c.MinDatagram, op.MaxDatagram))
	op.From = fault.OneOf(k.List, at+".from", op.From, Anybody, SessionPeer, VerifiedPeer)
	k.sessionRules(at, op, c.Sessions)
	return operation{
		name:  op.Name,
		match: k.patterns(at+".match", op.Match, op.MaxDatagram), first: k.patterns(at+".first", op.First, op.MaxDatagram),
		minSize: op.MinDatagram, maxSize: op.MaxDatagram, minFirst: op.MinFirst, idle: op.Idle,
		needsSession: op.From != Anybody, needsProof: op.From == VerifiedPeer,
		critical: op.Class == admission.Critical, class: op.backlogClass(),
	}
}

func (k *checker) sessionRules(at string, op *Operation, sessions *Sessions) {
	forbid := func(setting string, given bool, problem string) {
		if given {
			k.Addf(at+setting, "%s", problem)
		}
	}
	if sessions == nil {
		const problem = "has no effect without sessions; turn them on, or remove it"
		forbid(".from", op.From != Anybody, problem)
		forbid(".first", len(op.First) > 0, problem)
		forbid(".min_first", op.MinFirst != 0, problem)
		forbid(".idle", op.Idle != 0, problem)
		return
	}
	const problem = "only an operation from anybody opens sessions; remove it, or remove from"
	forbid(".first", op.From != Anybody && len(op.First) > 0, problem)
	forbid(".min_first", op.From != Anybody && op.MinFirst != 0, problem)
	forbid(".from", op.From == SessionPeer && sessions.Open == OnVerify,
		`"session": with open: on_verify a peer has no session until it is verified; want anybody or verified`)
	if op.Idle != 0 {
		k.idle(at+".idle", op.Idle)
	}
	op.Idle = cmp.Or(op.Idle, sessions.Idle)
}

func (r *rules) hasPatterns() bool {
	return slices.ContainsFunc(r.operations, func(op operation) bool { return len(op.match) > 0 })
}

// unreachable reports each operation that would hide the ones after it.
func (r *rules) unreachable() (faults fault.List) {
	for i, op := range r.operations[:len(r.operations)-1] {
		if len(op.match) == 0 {
			faults.Addf(fmt.Sprintf("operations[%d].match", i), "missing, so no later operation is reached; add one, put this operation last, or name operations with WithOperation alone")
		}
	}
	return faults
}

// find returns the operation that data's bytes select, or nil.
func (r *rules) find(data []byte) *operation {
	for i := range r.operations {
		if op := &r.operations[i]; op.match.accept(data) {
			return op
		}
	}
	return nil
}

// gate checks the datagram of a stranger that has no session.
func (op *operation) gate(data []byte) cause {
	switch {
	case op.needsSession:
		return wrongSender
	case len(data) < op.minFirst:
		return underMinFirst
	case !op.first.accept(data):
		return wrongFirst
	}
	return 0
}

// expectsProofs reports whether the policy shows that the application verifies peers.
func (r *rules) expectsProofs() bool {
	return r.config.Sessions != nil && r.config.Sessions.Open == OnVerify ||
		slices.ContainsFunc(r.operations, func(op operation) bool { return op.needsProof })
}

func (op *Operation) backlogClass() overload.Class {
	switch {
	case op.Class == admission.Critical || op.Class == admission.Isolated:
		return overload.Critical
	case op.Priority == keying.PriorityHigh:
		return overload.High
	case op.Priority == keying.PriorityLow:
		return overload.Low
	}
	return overload.Normal
}
