package budget

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

const maxWaiting = 1 << 16

// Wait is [Tracker.Allow] for cost tokens, but it waits until key has them, as
// before a call to somebody else's API. A cost of 0 means 1. The waiters for a
// key go in order, and Allow and Take do not pass them.
//
// After an error nothing has been spent. Wait returns ctx's error when that
// ends, and one that wraps [context.DeadlineExceeded] at once if the tokens
// cannot come before the deadline. It also fails at once for a cost that can
// never be met, a banned key or a full table, and when 65,536 calls are waiting.
func (t *Tracker) Wait(ctx context.Context, key keying.Key, cost int) error {
	var place *overload.Waiter
	defer func() {
		if place != nil {
			t.turns.Leave(key, place)
		}
	}()
	for as := willWait; ctx.Err() == nil; as = hasTurn {
		hold, verdict, wait := t.take(Request{Key: key, Cost: cost}, as)
		switch verdict {
		case tracker.Admit:
			t.free(key, &hold, false)
			return nil
		case tracker.TooCostly:
			return fmt.Errorf("budget: a cost of %d can never be met; want 1 to %d", cost, t.spec.MaxCost(false))
		case tracker.Banned:
			return fmt.Errorf("budget: the key is banned for %v more", time.Duration(wait))
		case tracker.Full:
			return errors.New("budget: there is no room for another key; raise Keys.Max")
		}
		if deadline, ok := ctx.Deadline(); ok && time.Duration(wait) > time.Until(deadline) {
			return fmt.Errorf("budget: the tokens are %v away: %w", time.Duration(wait), context.DeadlineExceeded)
		}
		if place == nil {
			wait = 0 // for the turn
			place = t.turns.Join(key, &ordinary, ordinary.Rank(), cost, maxWaiting, 0)
		}
		if place == nil || !await(ctx, place, time.Duration(wait)) {
			return fmt.Errorf("budget: %d calls are waiting already", maxWaiting)
		}
	}
	return ctx.Err()
}

var ordinary, critical = overload.Caller{Class: overload.Normal}, overload.Caller{Class: overload.Critical}

// await returns when it is worth asking again, and false if the place is lost.
func await(ctx context.Context, place *overload.Waiter, wait time.Duration) bool {
	var due <-chan time.Time
	if wait > 0 {
		due = time.After(wait)
	} else if place.State() == overload.Called {
		due = time.After(time.Second) // an overflow row's slots come back with no word to this key
	}
	select {
	case <-place.Wake:
	case <-due:
	case <-ctx.Done():
	}
	return place.State() != overload.Dismissed
}
