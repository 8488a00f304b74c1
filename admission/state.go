package admission

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/statefile"
)

// NoStateFile is the [Policy.StateFile] that lets a restart forget everything.
const NoStateFile = "none"

// saveInterval is the rest between two saves.
const saveInterval = 2 * time.Second

// A State is a file in which the gates of one process keep what a restart must not
// forget: the brake, what was given to [Gate.SetLists] and [Gate.SetShadow], bans, and
// what clients owe to local limits. Only a debt that would run out within a minute may
// be left out.
//
// It is saved every two seconds, and by Close. It is safe for concurrent use.
type State struct {
	path string          // absolute; or NoStateFile or "", and then there is no file
	file *statefile.File // or nil
	stop func() error

	failure atomic.Pointer[error]       // of the last save, or nil
	logger  atomic.Pointer[slog.Logger] // of the first gate

	// mu is held while state moves from the file to a gate, so that a save finds it in
	// one or the other. It is taken before a gate's locks, and never held across a save.
	mu    sync.Mutex
	gates []*Gate
	brake *Brake

	// What the file held, and no gate has taken yet.
	operator statefile.Operator
	limits   []statefile.Limit
}

// OpenState takes the file at path for this process, or starts one in a directory that
// exists. Give the result to each guard with [WithState], and close it when they have
// stopped. If path is [NoStateFile] or empty, the State keeps nothing, so a policy's
// StateFile can be passed whatever it says.
//
// It fails, and leaves the file as it is, if that is damaged, is from a later release or
// is held by another process.
func OpenState(path string) (*State, error) {
	if path == "" || path == NoStateFile {
		return &State{path: path, stop: func() error { return nil }}, nil
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	file, contents, err := statefile.Open(path)
	if err != nil {
		return nil, fmt.Errorf("the state file %s %w", path, err)
	}
	if err := checkOperator(contents.Operator); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("the state file %s is damaged; put back a copy, or delete it to start afresh: %w", path, err)
	}
	s := &State{path: path, file: file, operator: contents.Operator, limits: contents.Limits}
	quit := make(chan struct{})
	var saving sync.WaitGroup
	saving.Go(func() { s.keepSaving(quit) })
	s.stop = sync.OnceValue(func() error {
		close(quit)
		saving.Wait()
		err := errors.Join(s.save(), file.Close())
		s.failure.Store(new(cmp.Or(err, fmt.Errorf("the state file %s is closed", path))))
		return err
	})
	return s, nil
}

// WithState restores the gate from s, and keeps it there. Gates are told apart by name.
// A limit keeps its debts as it does in [Gate.Update]. A brake that has a store of its
// own is left to that.
func WithState(s *State) Option { return set(func(o *settings) { o.state = s }) }

// Close saves for the last time, and lets another process have the file. The gates go on
// working. A process that ends without it loses what happened since the last save.
func (s *State) Close() error { return s.stop() }

func (s *State) hasFile() bool { return s != nil && s.file != nil }

func (s *State) keepSaving(quit <-chan struct{}) {
	for {
		select {
		case <-quit:
			return
		case <-time.After(saveInterval):
		}
		err, logger := s.save(), cmp.Or(s.logger.Load(), slog.Default())
		if err == nil && s.failure.Swap(nil) != nil {
			logger.Info("weir: the state file is being saved again", "path", s.path)
		}
		if err != nil && s.failure.Swap(&err) == nil {
			logger.Error("weir: the state file cannot be saved; a restart would go back to the last save", "error", err.Error())
		}
	}
}

func (s *State) save() error {
	if err := s.file.Save(s.contents()); err != nil {
		return fmt.Errorf("saving the state file: %w", err)
	}
	return nil
}

// contents are quick to gather, since the records are read only as they are written.
func (s *State) contents() statefile.Contents {
	s.mu.Lock()
	defer s.mu.Unlock()
	// What no gate has taken is kept while it matters: the gate may be yet to start, and
	// a policy that lacks the limit may be rolled back.
	s.limits = slices.DeleteFunc(s.limits, func(l statefile.Limit) bool {
		g := s.gate(l.Gate)
		if g == nil {
			return !l.Shadowed && l.End <= time.Now().UnixNano()
		}
		return !l.Shadowed && l.End <= g.moment().Wall
	})
	c := statefile.Contents{Operator: s.operator, Limits: slices.Clone(s.limits)}
	c.Operator.Gates = map[string]statefile.Gate{}
	maps.Copy(c.Operator.Gates, s.operator.Gates)
	if s.brake != nil {
		c.Operator.Brakes, c.Operator.Trail = s.brake.stored()
	}
	for _, g := range s.gates {
		lists := g.Lists()
		c.Operator.Gates[g.Name()] = statefile.Gate{Allow: lists.Allow, Deny: lists.Deny, KillSwitch: g.killSwitch.Load()}
		c.Limits = append(c.Limits, g.storedLimits()...)
	}
	return c
}

// gate needs s.mu.
func (s *State) gate(name string) *Gate {
	for _, g := range s.gates {
		if g.Name() == name {
			return g
		}
	}
	return nil
}
