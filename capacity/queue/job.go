package queue

import (
	"time"

	"github.com/weir/weir/capacity/run"
)

// A State is where a job stands. Its text is stable and may be stored.
type State string

// The states of a job. All but the first two are final.
const (
	Queued        State = "QUEUED"         // waiting for a slot, its exclusive key or a retry
	Running       State = "RUNNING"        // holding a slot
	Succeeded     State = "SUCCEEDED"      // the handler returned nil
	Failed        State = "FAILED"         // the handler returned an error or panicked
	TimedOut      State = "TIMED_OUT"      // the run passed a budget of time
	LimitExceeded State = "LIMIT_EXCEEDED" // the run passed another budget
	Expired       State = "EXPIRED"        // it waited for Ceilings.Wait
	Withdrawn     State = "WITHDRAWN"      // by its initiator
	Cancelled     State = "CANCELLED"      // by an administrator or the brake
	Interrupted   State = "INTERRUPTED"    // its worker went away; it may have done any part of its work
)

var finalStates = []State{Succeeded, Failed, TimedOut, LimitExceeded, Expired, Withdrawn, Cancelled, Interrupted}

// Final reports whether a job in this state has ended, for good.
func (s State) Final() bool { return s != Queued && s != Running && s != "" }

// A Request asks for a job. Each of its strings is UTF-8 of at most 256 bytes.
type Request struct {
	// Tenant is whose caps and turn the job uses. It is required.
	Tenant string `json:"tenant"`
	// Initiator is who asked, and so who may withdraw the job.
	Initiator string `json:"initiator,omitempty"`
	// Kind tells the handler what to do. The queue only stores it.
	Kind string `json:"kind,omitempty"`
	// ExclusiveKey names something of the tenant's, such as a project, whose
	// jobs run one at a time and in order.
	ExclusiveKey string `json:"exclusive_key,omitempty"`
	// IdempotencyKey makes the request safe to repeat: within a tenant it
	// names one job until that job is pruned.
	IdempotencyKey string `json:"idempotency_key,omitempty"`
	// Payload is the handler's input. A [Job] has it only when it comes from
	// [Queue.Get] or in a [Task], and never in its JSON.
	Payload []byte `json:"-"`
}

// A Job is an accepted request and what has become of it.
type Job struct {
	ID int64 `json:"id"`
	Request
	State           State `json:"state"`
	CeilingsVersion int   `json:"ceilings_version"` // under which it was accepted

	Submitted time.Time `json:"submitted"`
	Started   time.Time `json:"started,omitzero"` // of the latest attempt
	Ended     time.Time `json:"ended,omitzero"`

	Attempts   int  `json:"attempts"`
	SideEffect bool `json:"side_effect,omitempty"` // see Task.DeclareSideEffect

	// Actor and Reason say who withdrew or cancelled the job, and why. On a
	// running job they mean that it has been told to stop.
	Actor  string `json:"actor,omitempty"`
	Reason string `json:"reason,omitempty"`

	// Error is the first line of the latest attempt's error, cut to 1,024
	// bytes. It is the handler's own text, which may not be meant for clients.
	Error string `json:"error,omitempty"`
	// Breach is set in the states TimedOut and LimitExceeded.
	Breach *run.Breach `json:"breach,omitempty"`
}
