package queue

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/capacity/run"
)

// maxPayload is the most that [Ceilings.Payload] may be.
const maxPayload = 64 << 20

// Ceilings are the platform's bounds. Every field but Run is required. They are
// kept in the database, so all instances apply the same ones.
//
// To change them, call [Open] with a higher Version. Lowering a ceiling ends no job:
// it takes hold as jobs come and go.
type Ceilings struct {
	// Version starts at 1 and must be raised with every change. The highest
	// wins, so an old instance that restarts cannot bring back old ceilings.
	Version int `json:"version"`

	Running       int           `json:"running"`        // runs at once
	TenantRunning int           `json:"tenant_running"` // runs at once for one tenant
	Queued        int           `json:"queued"`         // waiting jobs
	TenantQueued  int           `json:"tenant_queued"`  // waiting jobs of one tenant
	Wait          time.Duration `json:"wait_ns"`        // how long a job waits, for each attempt and outside a brake, before it expires
	Payload       int           `json:"payload"`        // bytes in a payload; at most 64 MiB

	// Run bounds the budgets of every run that starts. It must state each budget, if
	// only as [run.Unlimited]. With nil, [Worker.Limits] alone decides.
	Run *run.Limits `json:"run,omitempty"`
}

func (c Ceilings) validate() error {
	for _, f := range []struct {
		name  string
		value int64
	}{
		{"Version", int64(c.Version)}, {"Running", int64(c.Running)}, {"TenantRunning", int64(c.TenantRunning)},
		{"Queued", int64(c.Queued)}, {"TenantQueued", int64(c.TenantQueued)},
		{"Wait", int64(c.Wait)}, {"Payload", int64(c.Payload)},
	} {
		if f.value <= 0 {
			return fmt.Errorf("queue: Ceilings.%s: %d: want a positive value; a ceiling has no default", f.name, f.value)
		}
	}
	switch {
	case c.TenantRunning > c.Running:
		return fmt.Errorf("queue: Ceilings.TenantRunning: %d: want at most Running, %d", c.TenantRunning, c.Running)
	case c.TenantQueued > c.Queued:
		return fmt.Errorf("queue: Ceilings.TenantQueued: %d: want at most Queued, %d", c.TenantQueued, c.Queued)
	case c.Wait < time.Millisecond:
		return fmt.Errorf("queue: Ceilings.Wait: %v: want at least 1ms, such as time.Hour", c.Wait)
	case c.Payload > maxPayload:
		return fmt.Errorf("queue: Ceilings.Payload: %d: want at most %d; keep large inputs elsewhere", c.Payload, maxPayload)
	}
	if err := checkStorable(c.Run, run.Limits.ValidateStrict); err != nil {
		return fmt.Errorf("queue: Ceilings.Run: %w", err)
	}
	return nil
}

// offerCeilings stores c if it is the latest, and returns the version in force.
func (q *Queue) offerCeilings(ctx context.Context, c Ceilings) (version int, err error) {
	runLimits := storeLimits(c.Run)
	c.Run = nil
	err = q.change(ctx, func(s *session) error {
		switch {
		case c.Version > s.ceilings.Version:
			s.ceilings, s.runLimits = c, runLimits
		case c.Version == s.ceilings.Version && (c != s.ceilings || runLimits != s.runLimits):
			return fmt.Errorf("queue: Ceilings.Version: %d: the database has other values for it, %+v%s; raise the version to change them",
				c.Version, s.ceilings, s.runLimits)
		}
		version = s.ceilings.Version
		return nil
	})
	return version, err
}

// Ceilings returns the ceilings in force.
func (q *Queue) Ceilings(ctx context.Context) (c Ceilings, err error) {
	err = q.read(ctx, func(s *session) error {
		c = s.ceilings
		c.Run, err = s.runLimits.load()
		return err
	})
	return c, err
}

// TenantCeilings are one tenant's own ceilings. They can only lower the platform's:
// zero, or anything higher, means the platform's.
type TenantCeilings struct {
	Running int `json:"running"`
	Queued  int `json:"queued"`

	Wait    time.Duration `json:"wait_ns,omitempty"`
	Payload int           `json:"payload,omitempty"`
	Run     *run.Limits   `json:"run,omitempty"`
}

// TenantStatus is what a tenant is using, and may use.
type TenantStatus struct {
	Running int `json:"running"`
	Queued  int `json:"queued"`

	// Ceilings are those in force: the lower of its own and the platform's. Wait
	// and Payload are zero unless the tenant has set them, and Run is as it was set.
	Ceilings TenantCeilings `json:"ceilings"`
}

// SetTenantCeilings replaces a tenant's own ceilings.
func (q *Queue) SetTenantCeilings(ctx context.Context, tenant string, c TenantCeilings) error {
	if err := required("tenant", tenant, maxName); err != nil {
		return err
	}
	if c.Running < 0 || c.Queued < 0 || c.Wait < 0 || c.Payload < 0 {
		return fmt.Errorf("%w: TenantCeilings: %+v: want positive values, or zero for the platform's", ErrInvalid, c)
	}
	if c.Wait > 0 && c.Wait < time.Millisecond {
		return fmt.Errorf("%w: TenantCeilings.Wait: %v: want at least 1ms, such as time.Hour", ErrInvalid, c.Wait)
	}
	if err := checkStorable(c.Run, run.Limits.Validate); err != nil {
		return fmt.Errorf("%w: TenantCeilings.Run: %w", ErrInvalid, err)
	}
	return q.change(ctx, func(s *session) error {
		_, err := s.tx.Exec(`INSERT INTO weir_queue_tenants (tenant, max_running, max_queued, max_wait_ns, max_payload, run_limits)
			VALUES ($1, $2, $3, $4, $5, $6)
			ON CONFLICT (tenant) DO UPDATE SET max_running = $2, max_queued = $3, max_wait_ns = $4, max_payload = $5, run_limits = $6`,
			tenant, c.Running, c.Queued, int64(c.Wait), c.Payload, string(storeLimits(c.Run)))
		if err != nil {
			return err
		}
		return s.forgetIfIdle(tenant)
	})
}

// Tenant returns a tenant's use and ceilings.
func (q *Queue) Tenant(ctx context.Context, tenant string) (status TenantStatus, err error) {
	if err := required("tenant", tenant, maxName); err != nil {
		return status, err
	}
	err = q.read(ctx, func(s *session) error {
		status, _, err = s.tenant(tenant)
		return err
	})
	return status, err
}

func (s *session) tenant(name string) (t TenantStatus, braked bool, err error) {
	var runLimits storedLimits
	err = s.tx.RowIfAny(`SELECT running, queued, max_running, max_queued, max_wait_ns, max_payload, run_limits, braked
		FROM weir_queue_tenants WHERE tenant = $1`, name).
		Scan(&t.Running, &t.Queued, &t.Ceilings.Running, &t.Ceilings.Queued, &t.Ceilings.Wait, &t.Ceilings.Payload, &runLimits, &braked)
	if err == nil {
		t.Ceilings.Run, err = runLimits.load()
	}
	t.Ceilings.Running = min(cmp.Or(t.Ceilings.Running, s.ceilings.TenantRunning), s.ceilings.TenantRunning)
	t.Ceilings.Queued = min(cmp.Or(t.Ceilings.Queued, s.ceilings.TenantQueued), s.ceilings.TenantQueued)
	t.Ceilings.Wait, t.Ceilings.Payload = min(t.Ceilings.Wait, s.ceilings.Wait), min(t.Ceilings.Payload, s.ceilings.Payload)
	return t, braked, err
}

// forgetIfIdle deletes a tenant's row if it says nothing.
func (s *session) forgetIfIdle(tenant string) error {
	_, err := s.tx.Exec(`DELETE FROM weir_queue_tenants WHERE tenant = $1
		AND queued = 0 AND running = 0 AND max_running = 0 AND max_queued = 0 AND max_wait_ns = 0 AND max_payload = 0
		AND run_limits = '' AND NOT braked`, tenant)
	return err
}
