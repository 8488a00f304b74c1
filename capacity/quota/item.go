package quota

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/weir/weir/capacity/internal/saturate"
	"github.com/weir/weir/capacity/internal/sqlstore"
)

// Amounts says how much of each resource something holds.
type Amounts map[Resource]int64

// An Item is something that a scope holds, such as a file or a document.
type Item struct {
	ID      string  `json:"id"`
	Amounts Amounts `json:"amounts"`
}

// Put records that the item id now holds amounts, in place of whatever it held
// before. Repeating a call therefore changes nothing.
//
// If any amount would grow past the project's or the tenant's ceiling, Put
// changes nothing and returns an [*ExceededError]. Amounts that shrink or stay
// the same are always accepted, even above a ceiling.
func (l *Ledger) Put(ctx context.Context, scope Scope, id string, amounts Amounts) error {
	if err := l.checkItem(id, amounts); err != nil {
		return err
	}
	return l.write(ctx, scope, func(tx *sqlstore.Tx) error { return l.put(tx, scope, id, amounts) })
}

func (l *Ledger) checkItem(id string, amounts Amounts) error {
	if id == "" {
		return invalid("the item's ID is empty: give each item its own")
	}
	if err := sqlstore.CheckText("the item's ID", id, maxID); err != nil {
		return invalid("%w", err)
	}
	for resource, amount := range amounts {
		if err := l.checkResource(resource); err != nil {
			return invalid("%w", err)
		}
		if amount < 0 {
			return invalid("Amounts[%q]: %d: want 0 or more", resource, amount)
		}
	}
	return nil
}

const whereItem = ` WHERE tenant = $1 AND project = $2 AND id = $3`

func (l *Ledger) put(tx *sqlstore.Tx, scope Scope, id string, amounts Amounts) error {
	if len(amounts) == 0 {
		if _, err := tx.Exec(`DELETE FROM weir_quota_files`+whereItem, scope.Tenant, scope.Project, id); err != nil {
			return err
		}
	}
	old, err := sqlstore.Collect(tx, scanHolding, `DELETE FROM weir_quota_item`+whereItem+` RETURNING id, resource, amount`,
		scope.Tenant, scope.Project, id)
	if err != nil {
		return err
	}
	changes := Amounts{}
	for _, h := range old {
		changes[h.resource] = -h.amount
	}
	for resource, amount := range amounts {
		changes[resource] += amount
		if _, err := tx.Exec(`INSERT INTO weir_quota_item (tenant, project, id, resource, amount) VALUES ($1, $2, $3, $4, $5)`,
			scope.Tenant, scope.Project, id, string(resource), amount); err != nil {
			return err
		}
	}
	for _, resource := range slices.Sorted(maps.Keys(changes)) {
		for _, level := range scope.levels() {
			if err := l.adjust(tx, level, resource, changes[resource]); err != nil {
				return err
			}
		}
	}
	return nil
}

// Delete frees what an item holds, and touches no file. An unknown item is not an error.
func (l *Ledger) Delete(ctx context.Context, scope Scope, id string) error {
	return l.Put(ctx, scope, id, nil)
}

// DeleteAll forgets a project: every item and every ceiling set for it. The scope
// must name one, so that a project left empty by mistake does not reach the rest.
func (l *Ledger) DeleteAll(ctx context.Context, scope Scope) error {
	if scope.Project == "" {
		return invalid("%w", cmp.Or(scope.check(), errors.New("Scope.Project is empty: name the project, or call DeleteTenant")))
	}
	return l.forget(ctx, scope)
}

// DeleteTenant forgets a tenant and all its projects, with their items and ceilings.
func (l *Ledger) DeleteTenant(ctx context.Context, tenant string) error {
	return l.forget(ctx, Scope{Tenant: tenant})
}

func (l *Ledger) forget(ctx context.Context, scope Scope) error {
	return l.write(ctx, scope, func(tx *sqlstore.Tx) error {
		const within = ` WHERE tenant = $1 AND (project = $2 OR $2 = '')`
		for _, table := range []string{"weir_quota_item", "weir_quota_files"} {
			if _, err := tx.Exec(`DELETE FROM `+table+within, scope.Tenant, scope.Project); err != nil {
				return err
			}
		}
		freed, err := sqlstore.Collect(tx, scanHolding, `DELETE FROM weir_quota_scope`+within+` RETURNING '', resource, used`,
			scope.Tenant, scope.Project)
		if err != nil || scope.Project == "" {
			return err
		}
		for _, h := range freed {
			if err := l.adjust(tx, Scope{Tenant: scope.Tenant}, h.resource, -h.amount); err != nil {
				return err
			}
		}
		return nil
	})
}

// Items returns all the items put in exactly this scope whose IDs sort after the
// given one, which may be "".
func (l *Ledger) Items(ctx context.Context, scope Scope, after string) ([]Item, error) {
	if err := cmp.Or(scope.check(), sqlstore.CheckText("the item's ID", after, maxID)); err != nil {
		return nil, invalid("%w", err)
	}
	holdings, err := sqlstore.Select(ctx, l.store, scanHolding, `SELECT id, resource, amount FROM weir_quota_item
		WHERE tenant = $1 AND project = $2 AND id > $3 ORDER BY id`, scope.Tenant, scope.Project, after)
	if err != nil {
		return nil, wrap(err)
	}
	var items []Item
	for i, h := range holdings {
		if i == 0 || h.id != holdings[i-1].id {
			items = append(items, Item{ID: h.id, Amounts: Amounts{}})
		}
		items[len(items)-1].Amounts[h.resource] = h.amount
	}
	return items, nil
}

// adjust changes one level's use, unless that is growth past its ceiling.
func (l *Ledger) adjust(tx *sqlstore.Tx, level Scope, resource Resource, change int64) error {
	if change == 0 {
		return nil
	}
	used, ceiling, err := l.standing(tx, level, resource)
	if err != nil {
		return err
	}
	if change > 0 && change > bound(ceiling)-used {
		return &ExceededError{Resource: resource, Scope: level, Limit: bound(ceiling), Observed: saturate.Add(used, change)}
	}
	_, err = tx.Exec(`INSERT INTO weir_quota_scope (tenant, project, resource, used) VALUES ($1, $2, $3, $4)
		ON CONFLICT (tenant, project, resource) DO UPDATE SET used = excluded.used`,
		level.Tenant, level.Project, string(resource), used+change)
	if err != nil || used+change > 0 {
		return err
	}
	return forgetIfEmpty(tx, level)
}

// forgetIfEmpty deletes a level's rows that say nothing, so that projects which
// come and go leave nothing behind.
func forgetIfEmpty(tx *sqlstore.Tx, level Scope) error {
	_, err := tx.Exec(`DELETE FROM weir_quota_scope WHERE tenant = $1 AND project = $2 AND used = 0 AND ceiling IS NULL`,
		level.Tenant, level.Project)
	return err
}

type holding struct {
	id       string
	resource Resource
	amount   int64
}

func scanHolding(row sqlstore.Scanner) (h holding, err error) {
	err = row.Scan(&h.id, &h.resource, &h.amount)
	return h, err
}
