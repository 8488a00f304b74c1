package queue

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/weir/weir/capacity/internal/sqlstore"
	"github.com/weir/weir/capacity/queue/queuestats"
)

// A Scope picks out jobs. It names a tenant or sets AllTenants, so that a
// tenant left empty by mistake does not reach everybody's jobs. [Queue.Cancel]
// also needs exactly one of the other fields, for the same reason.
type Scope struct {
	Tenant       string
	AllTenants   bool
	ExclusiveKey string // only jobs with this key
	ID           int64  // only this job
	AllJobs      bool   // whatever their key or ID
}

// validateStop is validate for a scope whose jobs are to be stopped.
func (sc Scope) validateStop() error {
	stated := 0
	for _, set := range []bool{sc.ID != 0, sc.ExclusiveKey != "", sc.AllJobs} {
		if set {
			stated++
		}
	}
	if stated != 1 {
		return fmt.Errorf("%w: a Scope to cancel needs exactly one of ID, ExclusiveKey and AllJobs", ErrInvalid)
	}
	return sc.validate()
}

func (sc Scope) validate() error {
	if sc.AllTenants == (sc.Tenant != "") {
		return fmt.Errorf("%w: a Scope needs either Tenant or AllTenants", ErrInvalid)
	}
	return cmp.Or(optional("Tenant", sc.Tenant, maxName), optional("ExclusiveKey", sc.ExclusiveKey, maxName))
}

// where adds the scope's conditions to a WHERE clause and its arguments.
func (sc Scope) where(clause string, args ...any) (string, []any) {
	add := func(column string, wanted bool, value any) {
		if wanted {
			args = append(args, value)
			clause += fmt.Sprintf(` AND %s = $%d`, column, len(args))
		}
	}
	add("tenant", !sc.AllTenants, sc.Tenant)
	add("exclusive_key", sc.ExclusiveKey != "", sc.ExclusiveKey)
	if sc.ExclusiveKey != "" {
		clause += ` AND exclusive_key <> ''` // as its index says
	}
	add("id", sc.ID != 0, sc.ID)
	return clause, args
}

// A Query asks for a page of jobs.
type Query struct {
	Scope       Scope
	State       State // if set, only jobs in this state
	NewestFirst bool  // rather than in order of acceptance
	After       int64 // Next of the page before; zero for the first
	Limit       int   // jobs on a page: by default 100, at most 1,000
}

// A Page is a part of a listing.
type Page struct {
	Jobs []Job `json:"jobs"`
	Next int64 `json:"next,omitempty"` // for Query.After; zero on the last page
}

// Get returns a tenant's job, with its payload, or [ErrNotFound].
func (q *Queue) Get(ctx context.Context, tenant string, id int64) (Job, error) {
	if err := required("tenant", tenant, maxName); err != nil {
		return Job{}, err
	}
	var r *record
	err := q.read(ctx, func(s *session) (err error) {
		r, err = s.job(tenant, id)
		if err != nil {
			return err
		}
		return s.loadPayload(r)
	})
	if err != nil {
		return Job{}, err
	}
	return r.Job, nil
}

// List returns a page of jobs, without their payloads. Paging never repeats a
// job, nor skips one that matched throughout.
func (q *Queue) List(ctx context.Context, query Query) (Page, error) {
	limit := cmp.Or(query.Limit, 100)
	if limit < 0 || limit > 1000 {
		return Page{}, fmt.Errorf("%w: Limit: %d: want 1 to 1000", ErrInvalid, limit)
	}
	if query.State.Final() && !slices.Contains(finalStates, query.State) {
		return Page{}, fmt.Errorf("%w: State: %.40q: want %s, %s or one of %v", ErrInvalid, query.State, Queued, Running, finalStates)
	}
	if err := query.Scope.validate(); err != nil {
		return Page{}, err
	}
	var records []*record
	err := q.read(ctx, func(s *session) (err error) {
		records, err = s.page(query, limit+1)
		return err
	})
	if err != nil {
		return Page{}, err
	}
	page := Page{Jobs: []Job{}}
	if len(records) > limit {
		records, page.Next = records[:limit], records[limit-1].ID
	}
	for _, r := range records {
		page.Jobs = append(page.Jobs, r.Job)
	}
	return page, nil
}

func (s *session) page(query Query, limit int) ([]*record, error) {
	where, order := `WHERE id > $1`, ` ORDER BY id`
	if query.NewestFirst {
		order += ` DESC`
		if query.After != 0 {
			where = `WHERE id < $1`
		}
	}
	args := []any{query.After, limit}
	if query.State != "" {
		where, args = where+` AND state = $3`, append(args, query.State)
	}
	where, args = query.Scope.where(where, args...)
	return s.findAll(where+order+` LIMIT $2`, args...)
}

// Stats returns the depth, waits and endings of the whole queue. It reads a few
// rows, however long the queue is.
func (q *Queue) Stats(ctx context.Context) (stats queuestats.Stats, err error) {
	err = q.read(ctx, func(s *session) error {
		stats = queuestats.Stats{
			Queued: s.queued, Running: s.running, Unsent: s.unsent,
			MaxQueued: s.ceilings.Queued, MaxRunning: s.ceilings.Running,
			Started: s.started, WaitSeconds: float64(s.waitedMillis) / 1000,
			Ended: make(map[string]int64),
		}
		oldest, err := s.find(`WHERE state >= $1 ORDER BY state, id`, Queued) // a range, as in start
		if err != nil {
			return err
		}
		if oldest != nil && oldest.State == Queued {
			stats.OldestWait = max(0, s.now.Sub(oldest.Submitted))
		}
		for _, state := range finalStates {
			stats.Ended[string(state)] = 0
		}
		_, err = sqlstore.Collect(s.tx, func(row sqlstore.Scanner) (state string, err error) {
			var total int64
			err = row.Scan(&state, &total)
			stats.Ended[state] = total
			return state, err
		}, `SELECT state, total FROM weir_queue_endings`)
		return err
	})
	return stats, err
}
