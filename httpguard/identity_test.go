package httpguard_test

import (
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
)

var byKey = admission.ByIdentity("key")

// identifyAs supplies the identity that the query describes, and echoes the status.
func identifyAs(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		q := r.URL.Query()
		cost, _ := strconv.Atoi(q.Get("cost"))
		own, _ := strconv.Atoi(q.Get("own"))
		id := keying.ID(name, q.Get("id")).WithPlan(q.Get("plan")).WithCost(cost).WithLowered(keying.Lowered{Count: own})
		if httpguard.Identify(w, r, id) {
			echoStatus(w, r)
		}
	}
}

func TestWithoutAGuardHandlersRunAlone(t *testing.T) {
	inMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		httpguard.Fail(r)
		httpguard.Succeed(r)
		httpguard.Release(r)
		httpguard.Hold(r)()
		identifyAs("key")(w, r)
	})).want(204, "GET /?status=204")
}

func TestPlansLoweredLimitsAndCosts(t *testing.T) {
	perKey := window("per-key", byKey, 4)
	perKey.Plans = map[string]admission.Plan{"pro": {Window: budget.PerMinute(8)}}
	c := routes(
		httpguard.Route{Name: "api", Match: []string{"/"}, Limits: limits(perKey)},
		httpguard.Route{Name: "search", Match: []string{"/search"}, Use: []string{"per-key"}, Cost: 2},
	)
	for target, want := range map[string]int{
		"/?id=a": 4, "/": 4, "/?id=a&plan=pro": 8, "/?id=a&plan=gone": 4, "/?id=a&own=1": 1, "/?id=a&own=99": 4,
		"/search?id=a": 2, "/search?id=a&cost=4": 1, "/?id=a&cost=5": 0,
	} {
		s := inMemory(t, newRig(t, c).Wrap(identifyAs("key")))
		for i := range want {
			s.want(200, "GET "+target, from("198.51.100."+strconv.Itoa(i)))
		}
		equal(t, target+": limit", s.want(429, "GET "+target).problem(t).Limit, "per-key")
		s.want(200, "GET /?id=other")
	}
}

func TestIdentifyCallsAddUpAndReachEveryGuard(t *testing.T) {
	outer := newRig(t, shared(window("per-tenant", admission.ByIdentity("tenant"), 9), slots("busy", byKey, 1)))
	c := shared(window("per-key", byKey, 2))
	c.QuotaHeaders = []httpguard.QuotaHeaders{httpguard.XRateLimit}
	inner := newRig(t, c)
	key, tenant := keying.Secret("key", "hunter2"), keying.ID("tenant", "acme")
	s := onSocket(t, outer.Wrap(perHour(100)(inner.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if httpguard.Identify(w, r, key) && httpguard.Identify(w, r.Clone(r.Context()), key, tenant) {
			equal(t, "the key's requests in flight", outer.limit("busy").InFlight, 1)
		}
	})))))
	equal(t, "quota", quotaOf(s.want(200, "GET /")), "1/2 per-key")
	s.want(200, "GET /")
	a := s.want(429, "GET /")
	equal(t, "quota", quotaOf(a), "0/2 per-key")
	equal(t, "charged to the tenant", outer.limit("per-tenant").Charged, 2)
	outer.settled("busy", 0)
}

func TestARefusalDoesNotRevealWhetherTheResourceExists(t *testing.T) {
	s := inMemory(t, newRig(t, shared(window("per-key", byKey, 1))).Wrap(identifyAs("key")))
	s.want(200, "GET /?id=real")
	s.want(404, "GET /?id=fake&status=404")
	equal(t, "body", s.want(429, "GET /?id=fake&status=404").body, s.want(429, "GET /?id=real").body)
}

func TestASuccessWithoutItsIdentityIsCountedAndLoggedOnce(t *testing.T) {
	var log strings.Builder
	g := newRig(t, routes(httpguard.Route{Name: "api", Match: []string{"/"}, Limits: limits(window("per-key", byKey, 9))}),
		admission.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	inMemory(t, g.Wrap(identifyAs("key"))).want(200, "GET /")
	forgetful := inMemory(t, g.Wrap(echoStatus))
	for _, status := range []int{200, 204, 302, 401, 500} {
		forgetful.want(status, "GET /?status="+strconv.Itoa(status))
	}
	equal(t, "unidentified", g.route("api").Unidentified, 2)
	equal(t, "log lines", strings.Count(log.String(), "call Identify"), 1)
}
