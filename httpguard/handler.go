package httpguard

import (
	"context"
	"net/http"

	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/internal/request"
	"github.com/weir/weir/keying"
)

// Identify charges the limits of the given identities, in every guard that r passes. If
// it returns false the handler must return. It has then written the refusal, unless the
// response had begun. Calls add up, charge each limit once, and are all or none: a refusal
// gives back what the earlier ones cost. After the request has ended, as when a client
// hangs up on a handler under [net/http.TimeoutHandler], it returns false if there could
// be a limit to charge.
//
// Outside a guard it notes the identities in r's context, and the guard charges them when
// r, or a copy made afterwards, gets there.
//
// It looks nothing up, so it can run on a credential before the database does,
// and its answer does not reveal whether the credential or resource exists.
func Identify(w http.ResponseWriter, r *http.Request, ids ...keying.Identity) bool {
	for v := range visitOf(r).outwards {
		if v.Ticket != (request.Ticket{}) {
			refuser, d := guardsOf(r).Identify(ids)
			return refuser.conclude(w, r, d)
		}
	}
	noteEarly(r, ids)
	return true
}

type earlyKey struct{}

func noteEarly(r *http.Request, ids []keying.Identity) {
	early, _ := r.Context().Value(earlyKey{}).(*guard.Early)
	if early == nil {
		early = new(guard.Early)
		*r = *r.WithContext(context.WithValue(r.Context(), earlyKey{}, early))
	}
	early.Add(ids)
}

// identifyAsTold charges what was given to Identify before the request came to v's guard,
// and reports whether the request may go on.
func (v *visit) identifyAsTold(w http.ResponseWriter) bool {
	early, _ := v.Context.Value(earlyKey{}).(*guard.Early)
	ids := early.Identities()
	for outer := range v.outer.outwards {
		if outer.owner != v.owner {
			ids = append(outer.Ticket.Told(), ids...)
		}
	}
	return len(ids) == 0 || v.conclude(w, &v.request, v.Ticket.Tell(ids))
}

// Fail spends the failure budgets that r holds, whatever its status will be.
// Call it before writing the response: only the first verdict counts. As after a 401, the
// names that the guard has read, such as an organisation's, get their tokens back.
func Fail(r *http.Request) { guardsOf(r).Reject() }

// Succeed gives back the failure budgets that r holds, whatever its status will
// be. Call it as soon as the credential is known to be good, so that slow work
// does not hold up the client's other attempts.
func Succeed(r *http.Request) { guardsOf(r).Judge(false) }

// Release frees r's slots in the guard-wide limits, so that a long stream does not
// crowd out short requests. It keeps those of the route's own limits, which is
// where streams should be capped.
//
// An auto limit needs no such call, since it sees a response being flushed or
// hijacked. Release takes the request out of its care altogether.
func Release(r *http.Request) { guardsOf(r).Release() }

// Hold keeps r's slots after its handler returns, for work that outlives an
// early acknowledgement, until done is called. Call Hold before the handler
// returns. Calling done again does nothing.
func Hold(r *http.Request) (done func()) { return guardsOf(r).Hold() }
