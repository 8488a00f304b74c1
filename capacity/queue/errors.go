package queue

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/capacity/internal/sqlstore"
)

// Errors for a caller's mistake. Test for them with [errors.Is].
var (
	ErrInvalid      = errors.New("queue: invalid request")
	ErrTooLarge     = errors.New("queue: the payload is too large")
	ErrConflict     = errors.New("queue: the idempotency key already names a different request")
	ErrNotFound     = errors.New("queue: no such job")
	ErrNotInitiator = errors.New("queue: only its initiator may withdraw a job")
	ErrEnded        = errors.New("queue: the job has already ended")
)

// Causes with which a handler's context ends. The others are an
// [*admission.BrakeError] and a breach of the run's budgets.
var (
	ErrCancelled = errors.New("queue: the job was withdrawn or cancelled")
	ErrLeaseLost = errors.New("queue: the run's lease has lapsed")
	ErrShutdown  = errors.New("queue: the worker shut down")
)

// A CapacityError says that the queue is full. The job was not accepted.
type CapacityError struct {
	PerTenant  bool // the tenant's share is full, rather than the whole queue
	Limit      int  // how many jobs may wait there
	RetryAfter time.Duration
}

// Error returns a text that starts with "queue: capacity_exhausted".
func (e *CapacityError) Error() string {
	whose := "the platform"
	if e.PerTenant {
		whose = "the tenant"
	}
	return fmt.Sprintf("queue: capacity_exhausted: %s may have %d jobs waiting; retry in %v", whose, e.Limit, e.RetryAfter)
}

// Retryable marks a handler's error as worth another attempt. The job waits
// again, unless it has declared a side effect or used [Config.MaxAttempts].
// An attempt that a shutdown cut short is not counted. Retryable(nil) is nil.
func Retryable(err error) error {
	if err == nil {
		return nil
	}
	return retryable{err}
}

type retryable struct{ error }

func (r retryable) Unwrap() error { return r.error }

// WriteError answers an HTTP request with the status that fits an error from
// a [Queue], and a JSON problem body whose "code" names it. A [*CapacityError]
// becomes 429 capacity_exhausted with a Retry-After header. The statuses and
// codes are:
//
//	429 capacity_exhausted  400 invalid_request         403 not_initiator
//	503 braked              413 payload_too_large       404 not_found
//	500 internal_error      422 idempotency_key_reused  409 already_ended
//
// An error that is not the caller's doing becomes a 500 that reveals nothing.
// WriteError returns the status, so that the caller can log those.
func WriteError(w http.ResponseWriter, err error) (status int) {
	status, code, detail := http.StatusInternalServerError, "internal_error", ""
	if full, ok := errors.AsType[*CapacityError](err); ok {
		status, code = http.StatusTooManyRequests, "capacity_exhausted"
		seconds := max(1, (full.RetryAfter+time.Second-1)/time.Second)
		w.Header().Set("Retry-After", strconv.FormatInt(int64(seconds), 10))
	} else if _, ok := errors.AsType[*admission.BrakeError](err); ok {
		status, code = http.StatusServiceUnavailable, "braked"
	}
	for _, mistake := range []struct {
		err    error
		status int
		code   string
	}{
		{ErrInvalid, http.StatusBadRequest, "invalid_request"},
		{ErrTooLarge, http.StatusRequestEntityTooLarge, "payload_too_large"},
		{ErrConflict, http.StatusUnprocessableEntity, "idempotency_key_reused"},
		{ErrNotFound, http.StatusNotFound, "not_found"},
		{ErrNotInitiator, http.StatusForbidden, "not_initiator"},
		{ErrEnded, http.StatusConflict, "already_ended"},
	} {
		if errors.Is(err, mistake.err) {
			status, code, detail = mistake.status, mistake.code, err.Error()
		}
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(struct { // the client may have gone
		Type   string `json:"type"`
		Title  string `json:"title"`
		Status int    `json:"status"`
		Code   string `json:"code"`
		Detail string `json:"detail,omitempty"`
	}{"about:blank", http.StatusText(status), status, code, detail})
	return status
}

const (
	maxName = sqlstore.MaxName // bytes in a tenant, key or actor
	maxText = 1024             // bytes in a reason or an error
)

// optional returns an [ErrInvalid] unless value can be stored.
func optional(name, value string, limit int) error {
	if err := sqlstore.CheckText(name, value, limit); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return nil
}

// required is like optional, but also refuses an empty value.
func required(name, value string, limit int) error {
	if value == "" {
		return fmt.Errorf("%w: %s is empty, and is required", ErrInvalid, name)
	}
	return optional(name, value, limit)
}
