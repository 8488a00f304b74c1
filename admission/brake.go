package admission

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/brake"
)

const (
	brakeTrailLength = 1000  // changes that a Brake keeps in memory
	brakeMaxTenants  = 10000 // tenants that may be braked one by one
)

// A Brake lets an operator halt work, everywhere or for one tenant. Share one
// among all the guards and the queue of a program. A change lasts until
// somebody releases it; the global brake and each tenant's are set and
// released separately, and the harder of the two applies.
//
// The zero Brake is released, lives in memory and logs to [slog.Default]. A
// gate's [State] keeps it across restarts, and [NewBrake] can give it a store that
// instances share. A Brake starts no goroutine, is safe for concurrent use and must
// not be copied.
type Brake struct {
	config BrakeConfig

	// engaged holds an immutable map by tenant, with "" for the global brake.
	engaged atomic.Pointer[map[string]BrakeChange]
	scopes  brake.Switch // the same, as requests meet it

	changing sync.Mutex // orders changes; held across calls to the store

	mu    sync.Mutex // taken after changing, and never held across I/O
	trail []BrakeChange
}

// BrakeConfig holds the optional parts of a [Brake].
type BrakeConfig struct {
	Store  BrakeStore       // makes the brake durable and shared; by default it lives in memory
	Logger *slog.Logger     // hears of every change; by default slog.Default()
	Now    func() time.Time // stamps changes; by default time.Now
}

// NewBrake returns a brake in the state that its store holds. It fails if the
// store cannot be read, so that a restart never releases a brake by accident.
func NewBrake(ctx context.Context, config BrakeConfig) (*Brake, error) {
	b := &Brake{config: config}
	if config.Store == nil {
		return b, nil
	}
	engaged, trail, err := b.load(ctx)
	if err != nil {
		return nil, err
	}
	b.publish(engaged, trail)
	for _, c := range b.Status() {
		b.log(ctx, "weir: brake still engaged", c)
	}
	return b, nil
}

// Engaged reports whether new work for tenant is to be refused, because of the
// global brake or the tenant's own. The empty tenant asks about the global
// brake alone. A nil Brake is never engaged.
func (b *Brake) Engaged(tenant string) bool {
	return b != nil && b.scopes.Refuses(tenant, false)
}

// State returns the change that governs tenant: the harder of the global
// brake's and the tenant's own. It is the zero BrakeChange if neither is
// engaged, or if b is nil.
func (b *Brake) State(tenant string) BrakeChange {
	engaged := b.snapshot()
	global, own := engaged[""], engaged[tenant]
	if own.Mode > global.Mode {
		return own
	}
	return global
}

// Status returns the changes in force: the global one first, then by tenant.
func (b *Brake) Status() []BrakeChange {
	return slices.SortedFunc(maps.Values(b.snapshot()), func(x, y BrakeChange) int {
		return strings.Compare(x.Tenant, y.Tenant)
	})
}

// Audit returns the latest 1,000 changes, oldest first.
func (b *Brake) Audit() []BrakeChange {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.trail)
}

// Context returns a copy of ctx that is cancelled, with a [*BrakeError] as its
// cause, when the global brake or tenant's is set to stop-now; at once if it
// already is. Call cancel when the work is over. A nil Brake never stops
// anything.
func (b *Brake) Context(ctx context.Context, tenant string) (_ context.Context, cancel context.CancelFunc) {
	if b == nil {
		return context.WithCancel(ctx)
	}
	ctx, stop := context.WithCancelCause(ctx)
	work := new(brake.Work)
	work.Begin(&b.scopes)
	work.Follow(tenant)
	work.OnStop(stop)
	return ctx, sync.OnceFunc(work.End)
}

// Set engages or releases the global brake, or that of c.Tenant. It ignores
// c.Time and c.Seq. The change is in force in this process when Set returns
// nil. With a store it is saved first, and if that fails nothing changes.
//
// At most 10,000 tenants can be braked one by one.
func (b *Brake) Set(ctx context.Context, c BrakeChange) error {
	if err := c.Validate(); err != nil {
		return err
	}
	b.changing.Lock()
	defer b.changing.Unlock()

	engaged := make(map[string]BrakeChange)
	maps.Copy(engaged, b.snapshot())
	delete(engaged, c.Tenant)
	if c.Tenant != "" && c.Mode != BrakeReleased && len(engaged) >= brakeMaxTenants {
		return fmt.Errorf("%d brakes are engaged already: release some, or use the global brake", len(engaged))
	}
	c.Time, c.Seq = b.now(), b.lastSeq()+1

	if store := b.config.Store; store != nil {
		if err := store.SaveBrake(ctx, c); err != nil {
			return fmt.Errorf("saving the brake: %w", err)
		}
		err := b.sync(ctx)
		if err == nil {
			return nil
		}
		// The change is saved, so it must hold here too. The trail and the
		// log catch up at the next Sync.
		b.logger().WarnContext(ctx, "weir: brake saved but not read back", "error", err)
	}
	if c.Mode != BrakeReleased {
		engaged[c.Tenant] = c
	}
	if b.config.Store != nil {
		b.publish(engaged, nil)
	} else {
		b.publish(engaged, []BrakeChange{c})
		b.log(ctx, "weir: brake changed", c)
	}
	return nil
}

// publish puts engaged in force, adds changes to the trail, and cancels the
// work that either of them stops. A stop-now counts even if a later change has
// released it: an instance that looks late must still end what was running.
func (b *Brake) publish(engaged map[string]BrakeChange, changes []BrakeChange) {
	scopes, stops := brake.Scopes{}, brake.Scopes{}
	for _, c := range changes {
		if c.Mode == BrakeStopNow {
			stops[c.Tenant] = &BrakeError{c}
		}
	}
	for tenant, c := range engaged {
		scopes[tenant] = nil
		if c.Mode == BrakeStopNow {
			scopes[tenant] = &BrakeError{c}
		}
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	b.engaged.Store(&engaged)
	b.trail = append(b.trail, changes...)
	b.trail = slices.Delete(b.trail, 0, max(0, len(b.trail)-brakeTrailLength))
	b.scopes.Set(scopes, stops)
}

func (b *Brake) snapshot() map[string]BrakeChange {
	if b == nil {
		return nil
	}
	if engaged := b.engaged.Load(); engaged != nil {
		return *engaged
	}
	return nil
}

// lastSeq needs b.changing, which every writer of the trail holds.
func (b *Brake) lastSeq() int64 {
	if len(b.trail) == 0 {
		return 0
	}
	return b.trail[len(b.trail)-1].Seq
}

func (b *Brake) now() time.Time {
	if b.config.Now != nil {
		return b.config.Now()
	}
	return time.Now()
}

func (b *Brake) logger() *slog.Logger {
	if b.config.Logger != nil {
		return b.config.Logger
	}
	return slog.Default()
}

func (b *Brake) log(ctx context.Context, message string, c BrakeChange) {
	b.logger().WarnContext(ctx, message,
		"mode", c.Mode.String(), "tenant", c.Tenant, "actor", c.Actor, "reason", c.Reason, "since", c.Time)
}
