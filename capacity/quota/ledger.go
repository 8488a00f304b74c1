package quota

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/weir/weir/capacity/internal/sqlstore"
)

// In weir_quota_scope, the row with no project holds the tenant's whole use.
var schema = sqlstore.Schema{Name: "quota", Migrations: []string{`
	CREATE TABLE weir_quota_item (
		tenant {{text}} NOT NULL, project {{text}} NOT NULL, id {{text}} NOT NULL, resource {{text}} NOT NULL,
		amount BIGINT NOT NULL,
		PRIMARY KEY (tenant, project, id, resource));
	CREATE TABLE weir_quota_scope (
		tenant {{text}} NOT NULL, project {{text}} NOT NULL, resource {{text}} NOT NULL,
		used BIGINT NOT NULL, ceiling BIGINT,
		PRIMARY KEY (tenant, project, resource))`, `
	CREATE TABLE weir_quota_platform (
		resource {{text}} PRIMARY KEY, version BIGINT NOT NULL, tenant BIGINT NOT NULL, project BIGINT NOT NULL)`, `
	CREATE TABLE weir_quota_files (
		tenant {{text}} NOT NULL, project {{text}} NOT NULL, id {{text}} NOT NULL,
		names {{text}} NOT NULL, stage {{text}} NOT NULL, pending BOOLEAN NOT NULL,
		PRIMARY KEY (tenant, project, id));
	CREATE INDEX weir_quota_files_pending ON weir_quota_files (stage) WHERE pending`,
}}

const (
	maxName = sqlstore.MaxName // bytes in the name of a tenant, project or resource
	maxID   = 1024
)

// A Scope is a project, or with no Project a whole tenant.
type Scope struct {
	Tenant  string `json:"tenant"`
	Project string `json:"project,omitempty"`
}

func (s Scope) check() error {
	if s.Tenant == "" {
		return errors.New("Scope.Tenant is empty: name the tenant")
	}
	return cmp.Or(sqlstore.CheckText("Scope.Tenant", s.Tenant, maxName), sqlstore.CheckText("Scope.Project", s.Project, maxName))
}

// levels lists the scopes to which something in s is charged.
func (s Scope) levels() []Scope {
	return slices.Compact([]Scope{s, {Tenant: s.Tenant}})
}

// A Ceiling is the most of a resource that the platform lets anybody hold.
type Ceiling struct {
	// Tenant bounds each tenant, all its projects together. It has no default.
	Tenant int64
	// Project bounds each project. By default only Tenant does.
	Project int64
}

// Ceilings names the resources that a [Ledger] counts.
type Ceilings map[Resource]Ceiling

// A Ledger counts what tenants and projects hold, and refuses growth past
// their ceilings. It has no say in reading or exporting, and never refuses a
// deletion. It is safe for concurrent use, also by several processes.
type Ledger struct {
	store    *sqlstore.Store
	platform Ceilings
}

// Open returns a ledger on db, which is SQLite or PostgreSQL and stays the
// caller's to close. It creates or upgrades its tables.
//
// The ceilings are stored, and every ledger on the database obeys those of the
// latest call. Ceilings that [OpenVersioned] has stored take their place.
func Open(ctx context.Context, db *sql.DB, platform Ceilings) (*Ledger, error) {
	return open(ctx, db, unversioned, platform)
}

func open(ctx context.Context, db *sql.DB, version int, platform Ceilings) (*Ledger, error) {
	if len(platform) == 0 {
		return nil, errors.New("quota: no ceilings: name at least one resource, such as quota.Storage")
	}
	for _, resource := range slices.Sorted(maps.Keys(platform)) {
		c := platform[resource]
		switch err := sqlstore.CheckText("a resource's name", string(resource), maxName); {
		case err != nil:
			return nil, wrap(err)
		case c.Tenant == 0 || c.Tenant < Unlimited:
			return nil, fmt.Errorf("quota: Ceilings[%q].Tenant: %d: want a positive value or quota.Unlimited", resource, c.Tenant)
		case c.Project < Unlimited:
			return nil, fmt.Errorf("quota: Ceilings[%q].Project: %d: want a positive value or quota.Unlimited", resource, c.Project)
		}
	}
	store, err := sqlstore.Open(ctx, db, schema)
	if err != nil {
		return nil, wrap(err)
	}
	if err := store.Write(ctx, func(tx *sqlstore.Tx) error { return offer(tx, version, platform) }); err != nil {
		return nil, wrap(err)
	}
	return &Ledger{store: store, platform: maps.Clone(platform)}, nil
}

// A Balance is one scope's standing in one resource.
type Balance struct {
	Used    int64 `json:"used"`
	Ceiling int64 `json:"ceiling"` // the one in force, or Unlimited; Used is higher if it was lowered since
	// Room is how much more would be accepted, or Unlimited. A project's
	// allows for its tenant's ceiling too.
	Room int64 `json:"room"`
}

// Balance reports a scope's use of a resource. It is for display and for
// refusing early; only [Ledger.Put] and [Ledger.Commit] decide.
func (l *Ledger) Balance(ctx context.Context, scope Scope, resource Resource) (Balance, error) {
	b, _, err := l.balance(ctx, scope, resource)
	return b, err
}

// balance also returns the ceiling that leaves the least room, if there is one,
// with the use under it as Observed.
func (l *Ledger) balance(ctx context.Context, scope Scope, resource Resource) (b Balance, tightest *ExceededError, err error) {
	if err := cmp.Or(scope.check(), l.checkResource(resource)); err != nil {
		return b, nil, invalid("%w", err)
	}
	err = l.store.Read(ctx, func(tx *sqlstore.Tx) error {
		b, tightest = Balance{Ceiling: Unlimited, Room: Unlimited}, nil
		for _, level := range scope.levels() {
			used, ceiling, err := l.standing(tx, level, resource)
			if err != nil {
				return err
			}
			if level == scope {
				b.Used = used
			}
			if ceiling == Unlimited {
				continue
			}
			b.Ceiling = lower(b.Ceiling, ceiling)
			if tightest == nil || ceiling-used < b.Room {
				b.Room, tightest = max(0, ceiling-used), &ExceededError{resource, level, ceiling, used}
			}
		}
		return nil
	})
	return b, tightest, wrap(err)
}

// SetCeiling stores a ceiling for one tenant or project. The lower of it and
// the platform's applies, so [Unlimited] restores the platform's, and 0 allows
// no growth at all. Nothing already held is affected.
func (l *Ledger) SetCeiling(ctx context.Context, scope Scope, resource Resource, ceiling int64) error {
	if err := l.checkResource(resource); err != nil {
		return invalid("%w", err)
	}
	if ceiling < Unlimited {
		return invalid("ceiling %d: want 0 or more, or quota.Unlimited", ceiling)
	}
	return l.write(ctx, scope, func(tx *sqlstore.Tx) error {
		_, err := tx.Exec(`INSERT INTO weir_quota_scope (tenant, project, resource, used, ceiling) VALUES ($1, $2, $3, 0, $4)
			ON CONFLICT (tenant, project, resource) DO UPDATE SET ceiling = excluded.ceiling`,
			scope.Tenant, scope.Project, string(resource), sql.NullInt64{Int64: ceiling, Valid: ceiling != Unlimited})
		if err != nil {
			return err
		}
		return forgetIfEmpty(tx, scope)
	})
}

func (l *Ledger) checkResource(resource Resource) error {
	if _, ok := l.platform[resource]; !ok {
		return fmt.Errorf("resource %.80q has no ceiling: add it to the Ceilings given to Open", resource)
	}
	return nil
}

// standing returns one level's use and its own ceiling, which may be Unlimited.
func (l *Ledger) standing(tx *sqlstore.Tx, level Scope, resource Resource) (used, ceiling int64, err error) {
	platform := l.platform[resource] // unless one is stored
	err = tx.RowIfAny(`SELECT tenant, project FROM weir_quota_platform WHERE resource = $1`, string(resource)).Scan(&platform.Tenant, &platform.Project)
	if err != nil {
		return 0, 0, err
	}
	ceiling = platform.Tenant
	if level.Project != "" {
		ceiling = cmp.Or(platform.Project, Unlimited)
	}
	var own sql.NullInt64
	err = tx.RowIfAny(`SELECT used, ceiling FROM weir_quota_scope WHERE tenant = $1 AND project = $2 AND resource = $3`,
		level.Tenant, level.Project, string(resource)).Scan(&used, &own)
	if own.Valid {
		ceiling = lower(ceiling, own.Int64)
	}
	return used, ceiling, err
}

// lower returns the lower of a ceiling that may be Unlimited and one that is not.
func lower(ceiling, finite int64) int64 { return min(bound(ceiling), finite) }

// write runs fn while no other change is made to the scope's tenant.
func (l *Ledger) write(ctx context.Context, scope Scope, fn func(*sqlstore.Tx) error) error {
	if err := scope.check(); err != nil {
		return invalid("%w", err)
	}
	return wrap(l.store.Write(ctx, func(tx *sqlstore.Tx) error {
		if err := tx.Lock("quota:" + scope.Tenant); err != nil {
			return err
		}
		return fn(tx)
	}))
}

func wrap(err error) error {
	if _, ok := errors.AsType[*ExceededError](err); ok || err == nil || errors.Is(err, ErrInvalid) || errors.Is(err, ErrBusy) {
		return err
	}
	return fmt.Errorf("quota: %w", err)
}
