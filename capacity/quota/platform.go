package quota

import (
	"context"
	"database/sql"
	"fmt"
	"maps"

	"github.com/weir/weir/capacity/internal/sqlstore"
)

// unversioned is the version of the ceilings that [Open] stores.
const unversioned = 0

// OpenVersioned is [Open] for ceilings with a version, which starts at 1 and must be
// raised with every change. The highest wins, so an old instance that restarts cannot
// bring back old ceilings.
func OpenVersioned(ctx context.Context, db *sql.DB, version int, platform Ceilings) (*Ledger, error) {
	if version < 1 {
		return nil, fmt.Errorf("quota: version %d: want 1 or more", version)
	}
	return open(ctx, db, version, platform)
}

// offer stores each ceiling, unless the database has it in a later version.
func offer(tx *sqlstore.Tx, version int, platform Ceilings) error {
	if err := tx.Lock("quota"); err != nil {
		return err
	}
	if version != unversioned {
		if err := supersede(tx, version, platform); err != nil {
			return err
		}
	}
	for resource, c := range platform {
		_, err := tx.Exec(`INSERT INTO weir_quota_platform AS p (version, resource, tenant, project) VALUES ($1, $2, $3, $4)
			ON CONFLICT (resource) DO UPDATE SET version = $1, tenant = $3, project = $4 WHERE p.version <= $1`,
			version, string(resource), c.Tenant, c.Project)
		if err != nil {
			return err
		}
	}
	return nil
}

// supersede deletes the ceilings of earlier versions if this one is new, and fails if
// it is the latest but has other values.
func supersede(tx *sqlstore.Tx, version int, platform Ceilings) error {
	latest, stored := 0, Ceilings{}
	_, err := sqlstore.Collect(tx, func(row sqlstore.Scanner) (resource Resource, err error) {
		var c Ceiling
		err = row.Scan(&latest, &resource, &c.Tenant, &c.Project)
		stored[resource] = c
		return resource, err
	}, `SELECT version, resource, tenant, project FROM weir_quota_platform WHERE version = (SELECT max(version) FROM weir_quota_platform)`)
	switch {
	case err != nil:
	case version == latest && !maps.Equal(platform, stored):
		err = fmt.Errorf("version %d: the database has other ceilings for it, %+v; raise the version to change them", version, stored)
	case version > latest:
		_, err = tx.Exec(`DELETE FROM weir_quota_platform WHERE version <> $1`, unversioned)
	}
	return err
}
