package httpguard

import (
	"net/http"
	"sync"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/keying"
)

// Identify charges the limits of the given identities, in every guard that r
// has passed. If it returns false it has written the refusal, and the handler
// must return. Calls add up, and charge each limit once.
//
// It looks nothing up, so it can run on a credential before the database does,
// and its answer does not reveal whether the credential or resource exists.
func Identify(w http.ResponseWriter, r *http.Request, ids ...keying.Identity) bool {
	for v := visitOf(r); v != nil; v = v.outer {
		if !v.identify(w, r, ids) {
			return false
		}
	}
	return true
}

// Fail spends the failure budgets that r holds, whatever its status will be.
// Call it before writing the response: only the first verdict counts.
func Fail(r *http.Request) { visitOf(r).each(admission.Ticket.Fail) }

// Succeed gives back the failure budgets that r holds, whatever its status will
// be. Call it as soon as the credential is known to be good, so that slow work
// does not hold up the client's other attempts.
func Succeed(r *http.Request) { visitOf(r).each(admission.Ticket.Succeed) }

// Release frees r's slots in the guard-wide limits, so that a long stream does not
// crowd out short requests. It keeps those of the route's own limits, which is
// where streams should be capped.
//
// Release and [Hold] recognise the copies that Request.WithContext and
// Request.Clone make. They may miss one whose RequestURI was replaced or, over
// HTTP/2, a clone whose Body was replaced too; they then do nothing.
func Release(r *http.Request) {
	visitOf(r).each(admission.Ticket.Release)
	inFlight.each(r, func(e *entry) { e.ticket.Release() })
}

// Hold keeps r's slots after its handler returns, for work that outlives an
// early acknowledgement, until done is called. Call Hold before the handler
// returns. Calling done again does nothing.
func Hold(r *http.Request) (done func()) {
	var leases []*lease
	for v := visitOf(r); v != nil; v = v.outer {
		if v.lease.join() {
			leases = append(leases, v.lease)
		}
	}
	inFlight.each(r, func(e *entry) {
		if e.lease == nil {
			e.lease = new(lease).start(e.ticket)
		}
		e.lease.join()
		leases = append(leases, e.lease)
	})
	return sync.OnceFunc(func() {
		for _, l := range leases {
			l.leave()
		}
	})
}
