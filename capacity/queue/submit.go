package queue

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
)

// Submit accepts a job, durably, or says why not: with a [*CapacityError] when
// the queue is full, or an [*admission.BrakeError] while the brake is engaged.
//
// Repeating a request that has an idempotency key returns the first one's job
// as it now stands, even when nothing new would be accepted. That is also the
// way to learn the outcome of a Submit that lost its database connection.
func (q *Queue) Submit(ctx context.Context, req Request) (Job, error) {
	err := cmp.Or(
		required("Tenant", req.Tenant, maxName),
		optional("Initiator", req.Initiator, maxName),
		optional("Kind", req.Kind, maxName),
		optional("ExclusiveKey", req.ExclusiveKey, maxName),
		optional("IdempotencyKey", req.IdempotencyKey, maxName))
	if err != nil {
		return Job{}, err
	}
	if len(req.Payload) > maxPayload {
		return Job{}, fmt.Errorf("%w: %d bytes", ErrTooLarge, len(req.Payload))
	}
	fingerprint := req.fingerprint()

	var r *record
	var refusal error // kept apart from err, which would undo the sweep
	err = q.change(ctx, func(s *session) (err error) {
		r, refusal = nil, nil
		if req.IdempotencyKey != "" {
			r, err = s.find(`WHERE tenant = $1 AND idempotency_key = $2 AND idempotency_key <> ''`, req.Tenant, req.IdempotencyKey)
			if err != nil || r != nil {
				return err
			}
		}
		refusal, err = s.refusal(req)
		if err != nil || refusal != nil {
			return err
		}
		r, err = s.insert(req, fingerprint)
		return err
	})
	if err := cmp.Or(err, refusal); err != nil {
		return Job{}, err
	}
	if !bytes.Equal(r.fingerprint, fingerprint) {
		return Job{}, ErrConflict
	}
	return r.Job, nil
}

// fingerprint tells a repeat of r from another request under the same key. It
// is stored, so it must not change.
func (r Request) fingerprint() []byte {
	if r.IdempotencyKey == "" {
		return nil
	}
	h := sha256.New()
	fmt.Fprintf(h, "%s\x00%s\x00%s\x00", r.Initiator, r.Kind, r.ExclusiveKey)
	h.Write(r.Payload)
	return h.Sum(nil)
}

// refusal returns the reason not to accept req, if there is one.
func (s *session) refusal(req Request) (refusal, err error) {
	tenant, braked, err := s.tenant(req.Tenant)
	switch most := cmp.Or(tenant.Ceilings.Payload, s.ceilings.Payload); {
	case err != nil:
		return nil, err
	case len(req.Payload) > most:
		return fmt.Errorf("%w: %d bytes; send at most %d", ErrTooLarge, len(req.Payload), most), nil
	case braked || s.braked:
		return s.brakeError(req.Tenant)
	case tenant.Queued >= tenant.Ceilings.Queued:
		return &CapacityError{PerTenant: true, Limit: tenant.Ceilings.Queued, RetryAfter: s.config.RetryAfter}, nil
	case s.queued >= s.ceilings.Queued:
		return &CapacityError{Limit: s.ceilings.Queued, RetryAfter: s.config.RetryAfter}, nil
	case s.unsent >= s.config.MaxEnded:
		full := &CapacityError{Limit: s.config.MaxEnded, RetryAfter: s.config.RetryAfter}
		return fmt.Errorf("%w, of ended jobs that Config.Notify has not accepted", full), nil
	}
	return nil, nil
}

func (s *session) insert(req Request, fingerprint []byte) (*record, error) {
	r := &record{
		Job:         Job{Request: req, State: Queued, CeilingsVersion: s.ceilings.Version, Submitted: s.now},
		fingerprint: fingerprint,
		place:       ready,
	}
	r.Payload = nil
	if err := s.beginWait(r, 0); err != nil {
		return nil, err
	}
	taken, err := s.keyTaken(req.Tenant, req.ExclusiveKey)
	if err != nil {
		return nil, err
	}
	if taken {
		r.place = blocked
	}
	err = s.tx.Row(`INSERT INTO weir_queue_jobs (tenant, initiator, kind, exclusive_key, idempotency_key, fingerprint,
			ceilings_version, submitted_at, state, place, due, expires)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) RETURNING id`,
		r.Tenant, r.Initiator, r.Kind, r.ExclusiveKey, r.IdempotencyKey, r.fingerprint,
		r.CeilingsVersion, micros(r.Submitted), r.State, r.place, micros(r.due), r.expires).Scan(&r.ID)
	if err == nil && len(req.Payload) > 0 {
		_, err = s.tx.Exec(`INSERT INTO weir_queue_payloads (id, payload) VALUES ($1, $2)`, r.ID, req.Payload)
	}
	if err != nil {
		return nil, err
	}
	return r, s.count(r.Tenant, "", r.place)
}
