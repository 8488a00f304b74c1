// Package wasmsniff runs WebAssembly modules as an [admission.Sniffer].
//
// A module sees the first bytes of a connection or a UDP session and answers
// unrecognised, reject, or a hint. It can import nothing, so it has no files,
// clock or network, and no way to reply. Every call gets a fresh instance.
//
// Work is bounded by fuel, a count of instructions, and not by a clock: a
// module gives the same answer to the same bytes however busy the machine is.
// Memory, stack and tables are bounded too.
//
// [TLS] and [WireGuard] are built in. Other modules follow version 0.1 of the
// wayhouse sniffer ABI, which docs/modules.md describes.
package wasmsniff

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/tetratelabs/wazero"

	"github.com/weir/weir/admission"
)

// ErrClosed means that the set is closed.
var ErrClosed = errors.New("wasmsniff: set is closed")

// The other errors of [Set.Sniff] wrap one of these. None quotes the bytes shown or
// the module's answer.
var (
	// errFuel means that a call used up [Config.Fuel]. It takes the place of
	// a timeout.
	errFuel = errors.New("out of fuel")
	// errTrap means that a module crashed, or ran out of stack, memory or
	// table space.
	errTrap = errors.New("trap")
	// errAnswer means that a module broke the ABI, or gave a host or a key
	// that is not acceptable text.
	errAnswer = errors.New("bad answer")
)

// A Set is an ordered set of modules that acts as one [admission.Sniffer].
// Make one with [New]. It is safe for concurrent use, and runs no goroutine.
type Set struct {
	// mu is read-locked throughout a call, so that compiled code is never
	// unmapped under one.
	mu      sync.RWMutex
	current *generation // nil when closed
}

// A generation is what one Config loads.
type generation struct {
	runtime  wazero.Runtime
	programs []*program
	slots    chan struct{} // holds one value for each running call
}

// New reads, checks and compiles the modules of cfg. If one fails, all do.
func New(cfg Config) (*Set, error) {
	g, err := load(cfg, wazero.NewRuntimeConfig())
	if err != nil {
		return nil, err
	}
	return &Set{current: g}, nil
}

// Update loads cfg as [New] does, reading its files again, and then replaces
// the whole set at once. After an error the previous set stays in force.
// Calls go on while it compiles.
func (s *Set) Update(cfg Config) error {
	next, err := load(cfg, wazero.NewRuntimeConfig())
	if err != nil {
		return err
	}
	s.mu.Lock()
	unused := s.current
	if unused == nil {
		unused, err = next, ErrClosed
	} else {
		s.current = next
	}
	s.mu.Unlock()
	_ = unused.close() // an error here would wrongly say that the update failed
	return err
}

// Close waits for running calls and frees the compiled code. From then on
// Sniff and Update return [ErrClosed]. Closing again does nothing.
func (s *Set) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.current
	if g == nil {
		return nil
	}
	s.current = nil
	return g.close()
}

// Sniff shows at most [admission.MaxSniff] bytes of first to each module in
// turn, until one recognises or rejects them, or fails. It waits if
// [Config.Concurrency] calls are running already.
//
// The hint's Host is in lower case without a final dot, and holds only ASCII
// letters, digits and "-._:". Its Key is printable UTF-8. Neither is longer
// than 255 bytes, and a Rejected hint has neither.
func (s *Set) Sniff(first []byte) (admission.Hint, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	g := s.current
	if g == nil {
		return admission.Hint{}, ErrClosed
	}
	g.slots <- struct{}{}
	defer func() { <-g.slots }()

	first = first[:min(len(first), admission.MaxSniff)]
	for _, p := range g.programs {
		hint, err := p.sniff(first)
		if err != nil {
			return admission.Hint{}, moduleError(p.name, err)
		}
		if hint.Verdict != admission.Unrecognised {
			return hint, nil
		}
	}
	return admission.Hint{}, nil
}

func load(cfg Config, engine wazero.RuntimeConfig) (*generation, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, fmt.Errorf("wasmsniff: %w", err)
	}
	g := &generation{
		runtime: wazero.NewRuntimeWithConfig(context.Background(), engine),
		slots:   make(chan struct{}, cfg.Concurrency),
	}
	for _, m := range cfg.Modules {
		p, err := compile(g.runtime, m, cfg)
		if err != nil {
			return nil, errors.Join(moduleError(m.Name, err), g.close())
		}
		g.programs = append(g.programs, p)
	}
	return g, nil
}

func (g *generation) close() error { return g.runtime.Close(context.Background()) }

func moduleError(name string, err error) error {
	return fmt.Errorf("wasmsniff: module %q: %w", name, err)
}
