package admission

import (
	"context"
	"fmt"
	"time"
)

// A BrakeStore keeps a [Brake] across restarts and shares it among instances.
// Package capacity/queue has one on SQLite and PostgreSQL.
type BrakeStore interface {
	// SaveBrake durably records c as the state of c.Tenant and appends it to
	// the audit trail, in one step. It replaces c.Seq with a positive number
	// greater than that of every change saved before.
	SaveBrake(ctx context.Context, c BrakeChange) error

	// LoadBrake returns, from one snapshot, the latest change of every tenant
	// (and of "") that is not released, and the trail's entries with a Seq
	// greater than after, oldest first. It may leave out all but the latest
	// 1,000 entries.
	LoadBrake(ctx context.Context, after int64) (engaged, trail []BrakeChange, err error)
}

// Sync picks up the changes that other instances have saved. If the store
// cannot be read the brake stays as it is. Without a store Sync does nothing.
func (b *Brake) Sync(ctx context.Context) error {
	if b.config.Store == nil {
		return nil
	}
	b.changing.Lock()
	defer b.changing.Unlock()
	return b.sync(ctx)
}

// Watch calls [Brake.Sync] at each interval (one second, if it is not
// positive) until ctx ends. It logs when the store fails and when it recovers.
func (b *Brake) Watch(ctx context.Context, interval time.Duration) {
	if interval <= 0 {
		interval = time.Second
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		// A store that hangs must not keep Set waiting for good.
		attempt, cancel := context.WithTimeout(ctx, 10*time.Second)
		err := b.Sync(attempt)
		cancel()
		switch {
		case err != nil && !failing && ctx.Err() == nil:
			b.logger().ErrorContext(ctx, "weir: brake store failing; the last known state holds", "error", err)
		case err == nil && failing:
			b.logger().InfoContext(ctx, "weir: brake store recovered")
		}
		failing = err != nil
	}
}

func (b *Brake) sync(ctx context.Context) error {
	engaged, changes, err := b.load(ctx)
	if err != nil {
		return err
	}
	b.publish(engaged, changes)
	for _, c := range changes {
		b.log(ctx, "weir: brake changed", c)
	}
	return nil
}

// load returns the stored state and the changes that b has not seen.
func (b *Brake) load(ctx context.Context) (map[string]BrakeChange, []BrakeChange, error) {
	list, changes, err := b.config.Store.LoadBrake(ctx, b.lastSeq())
	if err != nil {
		return nil, nil, fmt.Errorf("loading the brake: %w", err)
	}
	engaged := make(map[string]BrakeChange, len(list))
	for _, c := range list {
		engaged[c.Tenant] = c
	}
	return engaged, changes, nil
}
