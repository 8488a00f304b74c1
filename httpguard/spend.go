package httpguard

import (
	"log/slog"
	"net/http"
	"sync"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/request"
	"github.com/weir/weir/keying"
)

// Spend charges n to the limits of a unit, in every guard that r has passed, all or
// none. If it returns false the handler must return. It has then written the refusal,
// unless the response had begun. Calls add up, and with an n of 0 Spend only checks that
// something is left. An estimate stays spent until [Settle] corrects it.
//
// Two mistakes are refused with 500, and logged once: a limit of the unit is by an identity
// that [Identify] has not supplied, or the route meters other units and no limit has this
// one. On a route that meters nothing, and with no guard, Spend returns true.
func Spend(w http.ResponseWriter, r *http.Request, unit string, n int) bool {
	checkUnit(r, unit)
	refuser, d := guardsOf(r).Spend(unit, n)
	return refuser.conclude(w, r, d)
}

// Settle replaces what r has spent of a unit, if anything, with the actual amount.
// It gives back the rest of an estimate, or charges what is missing even if that
// puts the client in debt. With a negative amount the estimate stands.
//
// It works from any goroutine, also after the response, a panic or a hang-up. Only
// its first call counts, until the next [Spend].
func Settle(r *http.Request, unit string, actual int) {
	checkUnit(r, unit)
	guardsOf(r).Settle(unit, actual)
}

func checkUnit(r *http.Request, unit string) {
	for v := range guardsOf(r) {
		if rt := v.Ticket.MeteredRoute(); rt != nil && rt.ExpectsSpending() && !rt.Snapshot().HasUnit(unit) {
			return // the guard says so itself
		}
	}
	if !guardsOf(r).Meters(unit) {
		visitOf(r).warnOnce("weir: Spend or Settle charged nothing, since the request has met no limit of this unit; "+
			"check the unit's name and the route's limits, and that the request's context comes from the guard's", "unit", unit[:min(len(unit), 64)])
	}
}

// Refund gives back what r has cost its limits by identity, as when the server has
// failed it. What it has cost the other limits stays spent, so that such requests are not
// free to send. For a unit, use [Settle].
// Call Refund before the handler returns.
func Refund(r *http.Request) { guardsOf(r).Refund() }

// IdentityOf returns the identity that a guard has read from r under name; see
// [Config.Identities]. Add a plan or a cost, and give it to [Identify] to correct the
// guard's charge. It reports false if no guard has read one.
func IdentityOf(r *http.Request, name string) (_ keying.Identity, ok bool) {
	for v := range visitOf(r).guards {
		if id, ok := v.identityRead(name); ok {
			return id, true
		}
	}
	return keying.Secret(name, ""), false
}

// Quotas returns what r has left of each rate and window that it has met so far,
// shadowed ones too, in every guard from the innermost on.
//
// To save time, a guard forgets a request whose route has only rates and windows by
// address, by network or for everybody, with none of them advertised or shadowed.
// Quotas then has nothing from that guard.
func Quotas(r *http.Request) []admission.Quota {
	followed := false
	for v := range guardsOf(r) {
		followed = followed || v.Ticket != request.Ticket{}
	}
	if !followed {
		visitOf(r).warnOnce("weir: Quotas has nothing to tell, since no guard is following the request; set advertise: true on one of the route's limits")
	}
	return guardsOf(r).Quotas()
}

// WouldRefuse returns the refusals that shadow mode has spared r so far. It tells an
// application which of its customers a new limit would hit.
func WouldRefuse(r *http.Request) []admission.Decision { return guardsOf(r).WouldRefuse() }

// A warning is a mistake in the application's calls, on one route.
type warning struct{ route, message string }

// warnedOutside holds the warnings about requests that have passed no guard.
var warnedOutside sync.Map

// warnOnce logs a mistake the first time that it is made on v's route. v may be nil.
func (v *visit) warnOnce(message string, args ...any) {
	warned, logger, route := &warnedOutside, slog.Default(), ""
	if v != nil {
		warned, logger, route = &v.rules.guard.warned, v.rules.guard.Gate().Logger(), v.route.name
	}
	if _, again := warned.LoadOrStore(warning{route, message}, struct{}{}); !again {
		logger.Warn(message, append(args, "route", route)...)
	}
}
