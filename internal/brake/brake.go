// Package brake is the part of admission.Brake that requests meet: whether new
// work may start, and the cancelling of work that is running.
//
// A scope is a tenant's name, or "" for everybody. Requests are matched by the name's key,
// since a guard keeps no more than that of what it reads.
package brake

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/keying"
)

// A Switch holds the engaged brakes. The zero Switch has none.
type Switch struct {
	engaged atomic.Pointer[keyedScopes] // nil while there are none
	latest  atomic.Pointer[stop]
	changed overload.Signal

	mu      sync.Mutex
	running map[*Work]struct{} // the work that has a context to cancel
}

// Scopes maps each engaged scope to the cause with which its running work is
// cancelled, or to nil if that may finish.
type Scopes map[string]error

// keyedScopes are Scopes by their keys.
type keyedScopes map[keying.Key]error

var everybody keying.Key

func keyOf(scope string) keying.Key {
	if scope == "" {
		return everybody
	}
	return keying.ID("", scope).Key()
}

// A stop is a link in the history of stops. Work remembers the latest link when
// it begins, and so can learn later of a stop that has since been released.
// Links that no work remembers are collected.
type stop struct {
	scope keying.Key
	cause error
	next  atomic.Pointer[stop]
}

func (s *Switch) scopes() keyedScopes {
	if engaged := s.engaged.Load(); engaged != nil {
		return *engaged
	}
	return nil
}

func (s *Switch) lastStop() *stop {
	if s.latest.Load() == nil {
		s.latest.CompareAndSwap(nil, new(stop))
	}
	return s.latest.Load()
}

// Refuses reports whether the global brake or the tenant's refuses a request.
// One that belongs to running work is refused only by a stop.
func (s *Switch) Refuses(tenant string, running bool) bool {
	return s.IsEngaged() && s.RefusesKey(keyOf(tenant), running)
}

// IsEngaged reports whether any brake is. A nil Switch has none.
func (s *Switch) IsEngaged() bool { return s != nil && s.engaged.Load() != nil }

// RefusesKey is Refuses for the key of a tenant's identity.
func (s *Switch) RefusesKey(tenant keying.Key, running bool) bool {
	scopes := s.scopes()
	if scopes == nil {
		return false
	}
	all, forAll := scopes[everybody]
	own, forTenant := scopes[tenant]
	if running {
		return all != nil || own != nil
	}
	return forAll || forTenant
}

// Changed returns a channel that the next Set closes. A nil Switch never changes.
func (s *Switch) Changed() <-chan struct{} {
	if s == nil {
		return nil
	}
	return s.changed.Next()
}

// Set replaces the engaged brakes, and cancels the work that they stop. stops
// are those made since the last call, which count even if they are released.
func (s *Switch) Set(engaged, stops Scopes) {
	defer s.changed.Send()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(engaged) == 0 {
		s.engaged.Store(nil)
	} else {
		keyed := make(keyedScopes, len(engaged))
		for scope, cause := range engaged {
			keyed[keyOf(scope)] = cause
		}
		s.engaged.Store(&keyed)
	}
	for scope, cause := range stops {
		link := &stop{scope: keyOf(scope), cause: cause}
		s.lastStop().next.Store(link)
		s.latest.Store(link)
	}
	if len(engaged)+len(stops) > 0 {
		for w := range s.running {
			w.cancelIfStopped()
		}
	}
}

// Work is one request or job that a brake can stop. It costs no allocation and
// no lock until it has a context. Its methods must not be called concurrently,
// and after End it can begin again.
type Work struct {
	brake   *Switch
	follows []follow
	exempt  bool
	cancels []context.CancelCauseFunc // once there is one, brake.mu guards the fields
}

type follow struct {
	scope keying.Key
	since *stop
}

// Begin puts the work under the global brake of s.
func (w *Work) Begin(s *Switch) {
	w.brake, w.exempt = s, false
	w.follows = append(w.follows[:0], follow{everybody, s.lastStop()})
}

// Follow puts the work under a tenant's brake too.
func (w *Work) Follow(tenant string) { w.FollowKey(keyOf(tenant)) }

// FollowKey is Follow for the key of a tenant's identity.
func (w *Work) FollowKey(tenant keying.Key) {
	w.change(func() {
		if !slices.ContainsFunc(w.follows, func(f follow) bool { return f.scope == tenant }) {
			w.follows = append(w.follows, follow{tenant, w.brake.lastStop()})
		}
	})
}

// Exempt says whether the work goes on whatever the brake says.
func (w *Work) Exempt(exempt bool) { w.change(func() { w.exempt = exempt }) }

func (w *Work) change(f func()) {
	if len(w.cancels) == 0 {
		f()
		return
	}
	w.brake.mu.Lock()
	defer w.brake.mu.Unlock()
	f()
	w.cancelIfStopped()
}

// OnStop has cancel called when the work is stopped or ends; at once if it has
// been stopped.
func (w *Work) OnStop(cancel context.CancelCauseFunc) {
	s := w.brake
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running == nil {
		s.running = make(map[*Work]struct{})
	}
	s.running[w], w.cancels = struct{}{}, append(w.cancels, cancel)
	w.cancelIfStopped()
}

// Stopped reports whether a brake has stopped the work.
func (w *Work) Stopped() bool { return w.cause() != nil }

func (w *Work) cause() error {
	for _, f := range w.follows {
		cause := w.brake.scopes()[f.scope]
		for link := f.since.next.Load(); link != nil && cause == nil; link = link.next.Load() {
			if link.scope == f.scope {
				cause = link.cause
			}
		}
		if cause != nil && !w.exempt {
			return cause
		}
	}
	return nil
}

func (w *Work) cancelIfStopped() {
	if cause := w.cause(); cause != nil {
		w.cancel(cause)
	}
}

func (w *Work) cancel(cause error) {
	for _, cancel := range w.cancels {
		cancel(cause)
	}
}

// End cancels the work's contexts, and takes it from under the brake.
func (w *Work) End() {
	if len(w.cancels) == 0 {
		return
	}
	w.brake.mu.Lock()
	delete(w.brake.running, w)
	w.brake.mu.Unlock()
	w.cancel(nil)
	clear(w.cancels)
	w.cancels = w.cancels[:0]
}
