package httpguard

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/internal/request"
	"github.com/weir/weir/keying"
)

// A visit is a request's way through one guard, and is that request's context.
// It is one allocation, and is never reused, because the handler's goroutines
// may keep it.
type visit struct {
	guard.Carrier
	outer *visit // the one further out, of any guard
	rules *rules
	route *route

	// The owner counts the ticket's users. It is the visit
	// itself, unless Guard.Route has added that under another of its guard.
	owner  *visit
	body   *body              // nil unless it is watched
	writes *writeTimer        // nil until a write may have to wait
	read   *[]keying.Identity // the owner's: those that the guard has read; or nil
	health *healthState       // when the handler of a probe began

	phase atomic.Uint32
	moved atomic.Bool // a visit further in has taken over, under another route

	writer  writer
	request http.Request // as the handler gets it
}

// The phases of a visit.
const (
	handling       = iota
	awaitingStatus // the handler has returned, and its router has yet to answer
	finished
)

type visitKey struct{}

func (s *rules) newVisit(w http.ResponseWriter, r *http.Request, rt *route, t request.Ticket) *visit {
	v := new(visit)
	v.request = *r.WithContext(v)
	v.Context, v.Ticket = r.Context(), t
	v.outer, v.owner, v.rules, v.route = visitOf(r), v, s, rt
	v.writer.ResponseWriter, v.writer.visit = w, v
	return v
}

// Carried implements [guard.Guarded].
func (v *visit) Carried() (request.Ticket, *guard.Carrier) { return v.Ticket, &v.owner.Carrier }

func (v *visit) Value(key any) any {
	if key == (visitKey{}) {
		return v
	}
	return v.Carrier.Value(key)
}

// visitOf returns r's innermost visit, or nil.
func visitOf(r *http.Request) *visit {
	v, _ := r.Context().Value(visitKey{}).(*visit)
	return v
}

// outwards yields v, which may be nil, and the visits around it.
func (v *visit) outwards(yield func(*visit) bool) {
	for v != nil && yield(v) {
		v = v.outer
	}
}

// guards yields the innermost visit of each guard, starting from v, which may be nil.
func (v *visit) guards(yield func(*visit) bool) {
	for u := range v.outwards {
		first := v
		for first.owner != u.owner {
			first = first.outer
		}
		if first == u && !yield(u) {
			return
		}
	}
}

func guardsOf(r *http.Request) guard.Chain[*visit] { return visitOf(r).guards }

// serve runs the handler, behind whatever m asks for, and then leaves the ticket. r is
// the request as it came.
func (v *visit) serve(r *http.Request, next http.Handler, m *metering, watchBody bool) {
	if watchBody {
		v.body = newBody(v.writer.ResponseWriter, r, v.route, v.Ticket)
		v.request.Body = v.body
	}
	if r.ContentLength != 0 && v.Ticket.Needs(engine.NeedPace) {
		v.timeUpload()
	}
	if v.route.health != nil {
		v.health = new(v.rules.guard.healthState())
	}
	var ahead *aheadBody
	panicked := true
	defer func() {
		if watchBody {
			v.body.end()
		}
		copyBack(r, &v.request)
		v.returned(panicked)
		if ahead != nil {
			ahead.stop(v.writer.Header())
		}
	}()
	w := v.writer.exposed()
	mayRun := m == nil || v.meter(w, m, func() {
		ahead = readAhead(w, r, v.request.Body)
		if ahead != nil {
			v.request.Body = ahead
		}
	})
	if mayRun && v.Ticket.Needs(engine.NeedIdentity) {
		mayRun = v.identifyAsTold(w)
	}
	if mayRun {
		next.ServeHTTP(w, &v.request)
	}
	if v.writer.flow != nil {
		v.writer.flow.end()
	}
	panicked = false
}

// copyBack gives a request what the handler has set on its copy. The server removes
// the files of the form on its own Request, and tracing middleware looks there for
// the pattern.
func copyBack(r, copied *http.Request) {
	if copied.MultipartForm != r.MultipartForm {
		r.MultipartForm = copied.MultipartForm
	}
	if copied.Pattern != r.Pattern {
		r.Pattern = copied.Pattern
	}
}

// returned runs when the handler has returned or panicked.
func (v *visit) returned(panicked bool) {
	if f := v.writer.flow; f != nil {
		f.free.Store(true) // a router's late error page comes after the ticket has ended
	}
	status := v.writer.finalStatus()
	v.writer.sendQuotaIfSilent()
	if v.Context.Err() != nil {
		v.Ticket.Abandon()
	}
	switch {
	case panicked:
		v.Ticket.Judge(true)
		status = http.StatusInternalServerError
	case status != 0:
		v.judge(status) // an identity may have been charged since the header
	case answersLater(v.writer.ResponseWriter) && !v.clientGone():
		v.awaitStatus()
		return
	default:
		v.judge(0)
		v.respond(http.StatusOK)
	}
	v.phase.Store(finished)
	v.finish(cmp.Or(status, http.StatusOK))
}

// answersLater recognises echo's writer, by its hooks. Echo writes the status of
// a returned error after its middleware has finished, but still through the
// writer that the middleware passed on.
func answersLater(w http.ResponseWriter) bool {
	_, ok := ability[interface {
		Before(func())
		After(func())
	}](w)
	return ok
}

// awaitStatus puts off the end of the visit until a status is written. If none
// comes, it was a 200. The context cannot tell when that is, since middleware
// further out may cancel it on the way, so the slots go back now and only the
// verdict waits.
func (v *visit) awaitStatus() {
	if !v.owner.IsHeld() {
		v.Ticket.FreeSlots()
	}
	v.phase.Store(awaitingStatus)
	time.AfterFunc(250*time.Millisecond, func() {
		if v.phase.CompareAndSwap(awaitingStatus, finished) {
			v.Ticket.Judge(v.route.fails(http.StatusOK))
			v.finish(http.StatusOK)
		}
	})
}

// respond runs just before the final header is sent.
func (v *visit) respond(status int) {
	v.judge(status)
	if v.body != nil && status != http.StatusSwitchingProtocols {
		v.body.boundDrain(v.writer.Header())
	}
	switch {
	case v.phase.Load() == handling:
	case v.phase.CompareAndSwap(awaitingStatus, finished):
		v.finish(status)
	case v.Ticket.Needs(engine.NeedVerdict) && v.route.fails(status) && !v.rules.guard.warnedOfLateStatus.Swap(true):
		v.rules.guard.Gate().Logger().Warn("weir: a failure status was written after the guard had finished, so it was not charged; "+
			"put the guard around the whole router, or call Fail", "route", v.route.name)
	}
}

// judge gives the verdict on whatever holds the handler has left open. If the client has
// gone, only an answer says that its attempt was good, or hanging up during each guess
// would make that free. The status is 0 if the handler has written none.
func (v *visit) judge(status int) {
	if !v.Ticket.Needs(engine.NeedVerdict) {
		return
	}
	isRejection := status == http.StatusUnauthorized || status == http.StatusForbidden
	isAnswer := status != 0 && status < http.StatusBadRequest
	switch fails := v.route.fails(cmp.Or(status, http.StatusOK)); {
	case status == http.StatusUnauthorized && v.isChallenge():
		v.Ticket.Judge(false)
	case fails && isRejection:
		v.Ticket.Reject()
	default:
		v.Ticket.Judge(fails || !isAnswer && v.phase.Load() == handling && v.clientGone())
	}
}

// clientGone tells a hang-up from a deadline or an outer guard's brake, which
// have other causes.
func (v *visit) clientGone() bool {
	cause := context.Cause(v.Context)
	if cause == nil {
		return false
	}
	_, braked := errors.AsType[*admission.BrakeError](cause)
	return !braked && !errors.Is(cause, context.DeadlineExceeded)
}

// finish reports the request, and leaves its ticket.
func (v *visit) finish(status int) {
	defer v.owner.Leave()
	// It counts as OK anyway, but a success may owe an identity. A redirect to a login page owes none.
	mayOweIdentity := status/100 != 3 && v.Ticket.Needs(engine.NeedIdentity)
	if o := outcomeOf(status); o != engine.OK || mayOweIdentity {
		v.Ticket.Report(o)
	}
	if v.route.cacheable(&v.request) && v.Context.Err() == nil {
		v.route.health.record(v.rules.guard, *v.health, status)
	}
}

// conclude answers for a later stage of v's guard, and reports whether the request may
// go on. If it does, v may be nil.
func (v *visit) conclude(w http.ResponseWriter, r *http.Request, d engine.Decision) bool {
	switch {
	case d.Admitted():
	case visitOf(r).answered():
		guardsOf(r).Judge(false)
	default:
		guardsOf(r).Undo()
		v.rules.refuse(w, r, v.route, d, v.Ticket.Quota())
	}
	return d.Admitted()
}

// answered reports whether it is too late to write a header or a refusal.
func (v *visit) answered() bool {
	for v := range v.outwards {
		if v.writer.finalStatus() != 0 || v.phase.Load() == finished {
			return true
		}
	}
	return false
}
