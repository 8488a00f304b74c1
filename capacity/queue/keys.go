package queue

import "github.com/weir/weir/capacity/internal/sqlstore"

// A hold keeps an exclusive key for a handler that is still running after its job
// has ended and given up its slot. Its worker renews it like a lease.
type hold struct {
	tenant, key string
	fence       int64
}

// keyTaken reports whether a live job or a hold has a tenant's exclusive key.
func (s *session) keyTaken(tenant, key string) (taken bool, err error) {
	if key == "" {
		return false, nil
	}
	err = s.tx.Row(`SELECT EXISTS (SELECT 1 FROM weir_queue_jobs WHERE tenant = $1 AND exclusive_key = $2
			AND exclusive_key <> '' AND ended_at = 0 AND place <> 'blocked')
		OR EXISTS (SELECT 1 FROM weir_queue_holds WHERE tenant = $1 AND exclusive_key = $2)`, tenant, key).Scan(&taken)
	return taken, err
}

// passKey gives an exclusive key to the next job in line, unless it is taken.
func (s *session) passKey(tenant, key string) error {
	// Written as a range for the same reason as in start.
	next, err := s.find(`WHERE place = 'blocked' AND (tenant, exclusive_key) >= ($1, $2) ORDER BY tenant, exclusive_key, id`, tenant, key)
	if err != nil || next == nil || next.Tenant != tenant || next.ExclusiveKey != key {
		return err
	}
	taken, err := s.keyTaken(tenant, key)
	if err != nil || taken {
		return err
	}
	return s.move(next, ready, next.due)
}

func (s *session) addHold(h hold) error {
	_, err := s.tx.Exec(`INSERT INTO weir_queue_holds (tenant, exclusive_key, fence, due) VALUES ($1, $2, $3, $4)`,
		h.tenant, h.key, h.fence, micros(s.now.Add(s.config.Lease)))
	return err
}

// tendHolds renews the holds whose handlers are running in this worker. It ends
// those whose handlers have returned, and those that any worker has let lapse.
func (s *session) tendHolds(ours map[hold]*attempt) (ended []hold, err error) {
	for h, a := range ours {
		due := s.now.Add(s.config.Lease)
		if a.handlerReturned.Load() {
			due, ended = s.now, append(ended, h)
		}
		_, err := s.tx.Exec(`UPDATE weir_queue_holds SET due = $4 WHERE tenant = $1 AND exclusive_key = $2 AND fence = $3`,
			h.tenant, h.key, h.fence, micros(due))
		if err != nil {
			return nil, err
		}
	}
	over, err := sqlstore.Collect(s.tx, func(row sqlstore.Scanner) (h hold, err error) {
		err = row.Scan(&h.tenant, &h.key)
		return h, err
	}, `DELETE FROM weir_queue_holds WHERE due <= $1 RETURNING tenant, exclusive_key`, micros(s.now))
	for i := 0; i < len(over) && err == nil; i++ {
		err = s.passKey(over[i].tenant, over[i].key)
	}
	return ended, err
}
