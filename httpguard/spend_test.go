package httpguard_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/config"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
)

// policy parses the inside of an http section, in flow style.
func policy(t *testing.T, section string) httpguard.Config {
	t.Helper()
	f, err := config.Parse("weir.yaml", []byte("{version: 1, state_file: none, http: {"+section+"}}"))
	if err != nil {
		t.Fatal(err)
	}
	return f.HTTP
}

func logTo(log *strings.Builder) admission.Option {
	return admission.WithLogger(slog.New(slog.NewTextHandler(log, nil)))
}

// admitted sends a request n times, and counts the 200s.
func (s site) admitted(n int, line string, tweaks ...tweak) (count int) {
	for range n {
		if s.send(request(line, tweaks...)).status == http.StatusOK {
			count++
		}
	}
	return count
}

func number(r *http.Request, name string) int { return must(strconv.Atoi(r.URL.Query().Get(name))) }

var complete = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	if httpguard.Spend(w, r, "tokens", number(r, "estimate")) {
		fmt.Fprint(w, "answer")
		httpguard.Settle(r, "tokens", number(r, "actual"))
	}
})

const tokenLimit = `{name: tokens, by: address, window: 1000/m, unit: tokens}`

var aKey = keying.Secret("key", "k")

// identifyTwice supplies aKey, and then the same as a look-up has amended it.
func identifyTwice(amended keying.Identity) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_ = httpguard.Identify(w, r, aKey) && httpguard.Identify(w, r, amended)
	}
}

func TestACostKnownOnlyAfterwardsIsCharged(t *testing.T) {
	for query, want := range map[string]int{"estimate=0&actual=350": 3, "estimate=100&actual=350": 3, "estimate=500&actual=50": 11, "estimate=250&actual=-1": 4} {
		s := inMemory(t, newRig(t, policy(t, "limits: ["+tokenLimit+"]")).Wrap(complete))
		equal(t, query, s.admitted(100, "GET /?"+query), want)
		p := s.want(429, "GET /?"+query).problem(t)
		equal(t, "refusal", fmt.Sprint(p.Limit, p.RetryAfter), "tokens60")
	}
}

func TestSettleCountsOnceHoweverTheRequestEnds(t *testing.T) {
	for name, end := range map[string]func(){"return": func() {}, "panic": func() { panic("oops") }, "abort": func() { panic(http.ErrAbortHandler) }} {
		g := newRig(t, policy(t, "limits: ["+tokenLimit+"]"))
		var kept *http.Request
		panicOf(func() {
			inMemory(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				kept = r
				httpguard.Spend(w, r, "tokens", 400)
				end()
			}))).want(200, "GET /")
		})
		equal(t, name+": left while unsettled", g.left("tokens", client), 600)
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() { httpguard.Settle(kept, "tokens", 150) })
		}
		wg.Wait()
		equal(t, name+": left", g.left("tokens", client), 850)
		equal(t, name+": a late Spend", httpguard.Spend(nil, kept, "tokens", 1), false)
	}
}

func TestSpendChargesEachGuardOnce(t *testing.T) {
	var log strings.Builder
	outer := newRig(t, policy(t, `limits: [`+tokenLimit+`], routes: [{name: chat, limits: [{name: chat, by: address, window: 500/m, unit: tokens}]}]`), logTo(&log))
	other := newRig(t, policy(t, `limits: [{name: pages, by: address, window: 9/m, unit: pages}]`), logTo(&log))
	inner := newRig(t, policy(t, "limits: ["+tokenLimit+"]"), logTo(&log))
	inMemory(t, outer.Wrap(other.Wrap(outer.Route("chat")(inner.Wrap(complete))))).want(200, "GET /?estimate=300&actual=70")
	equal(t, "left", fmt.Sprint(outer.left("tokens", client), outer.left("chat", client), inner.left("tokens", client)), "930 430 930")
	equal(t, "log", log.String(), "")
}

func TestASpendThatChargesNothingIsLoggedOnce(t *testing.T) {
	for _, section := range []string{
		"", "limits: [{name: l, by: address, window: 9/m, unit: token, mode: shadow}]", "limits: [{name: l, by: address, window: 9MiB/m, unit: bytes}]",
		"limits: [{name: l, by: address, window: 9/m, unit: pages}], routes: [{name: other, match: [/other], limits: [" + tokenLimit + "]}]",
	} {
		var log strings.Builder
		equal(t, "admitted", inMemory(t, newRig(t, policy(t, section), logTo(&log)).Wrap(complete)).admitted(3, "GET /?estimate=1&actual=1"), 3)
		equal(t, "log lines", strings.Count(log.String(), "unit=tokens"), 1)
	}
	var log strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	httpguard.ForgetWarnings()
	equal(t, "admitted with no guard", inMemory(t, complete).admitted(3, "GET /?estimate=1&actual=1"), 3)
	equal(t, "log lines with no guard", strings.Count(log.String(), "unit=tokens"), 1)
}

const plans = `{name: calls, by: identity.key, window: 60/min, advertise: true, plans: {pro: {window: 600/m}, own: {window: none}}}`

func TestALaterPlanOrCostCorrectsTheChargeAndTheHeaders(t *testing.T) {
	c := policy(t, "quota_headers: [x-ratelimit, ietf-draft-11], limits: ["+plans+"]")
	serve := func(id keying.Identity) site { return inMemory(t, newRig(t, c).Wrap(identifyTwice(id))) }
	pro := serve(aKey.WithPlan("pro"))
	a := pro.want(200, "GET /")
	equal(t, "pro", quotaOf(a)+" "+a.header.Get("RateLimit"), `599/600 calls "calls";r=599;t=60`)
	equal(t, "admitted", pro.admitted(100, "GET /"), 100)
	equal(t, "cost", quotaOf(serve(aKey.WithCost(8)).want(200, "GET /")), "52/60 calls")
	equal(t, "unlimited", len(serve(aKey.WithPlan("own")).want(200, "GET /").header), 0)

	nested := inMemory(t, perHour(100)(newRig(t, c).Wrap(identifyTwice(aKey.WithPlan("pro")))))
	equal(t, "under a limit that is now the tighter", quotaOf(nested.want(200, "GET /")), "99/100 address")
	twice := inMemory(t, newRig(t, c).Wrap(newRig(t, c).Wrap(identifyTwice(aKey.WithPlan("pro")))))
	equal(t, "in two guards", quotaOf(twice.want(200, "GET /")), "599/600 calls")
}

func TestRefundGivesBackWhatTheServerHasWasted(t *testing.T) {
	g := newRig(t, policy(t, `limits: [{name: key, by: identity.key, window: 10/d}, {name: ip, by: address, window: 99/d}]`))
	s := inMemory(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		httpguard.Identify(w, r, aKey)
		httpguard.Refund(r)
	})))
	equal(t, "admitted", s.admitted(20, "GET /"), 20)
	equal(t, "the address has left", g.left("ip", client), 79)
}

func TestASlidingLimitHoldsWhereWindowsMeet(t *testing.T) {
	for want, option := range map[int]admission.Option{199: nil, 100: httpguard.WithSlidingWindow()} {
		g := new(rig)
		s := inMemory(t, httpguard.Limit(100, time.Minute, silent, admission.WithClock(g.clock.Now), option)(echoStatus))
		s.want(200, "GET /")
		g.advance(59 * time.Second)
		got := s.admitted(100, "GET /")
		g.advance(2 * time.Second)
		equal(t, "admitted in two seconds", got+s.admitted(100, "GET /"), want)
	}
	contains(t, panicOf(func() { httpguard.Adaptive(httpguard.WithSlidingWindow()) }), "Adaptive has no window")
}

func TestTheBodyGivesAWaitOfOverADay(t *testing.T) {
	c := shared(admission.Limit{Name: "weekly", By: admission.ByAddress, Window: budget.Rate{Count: 1, Per: 7 * 24 * time.Hour}})
	c.StateFile = admission.NoStateFile
	g := newRig(t, c)
	s := inMemory(t, g.Wrap(echoStatus))
	s.want(200, "GET /")
	a := s.want(429, "GET /")
	equal(t, "Retry-After", a.header.Get("Retry-After"), "86400")
	g.advance(time.Duration(a.problem(t).RetryAfter-1) * time.Second)
	s.want(429, "GET /")
	g.advance(time.Second)
	s.want(200, "GET /")
}

func TestAdvertiseChoosesTheHeaders(t *testing.T) {
	const limit = `limits: [{name: key, by: identity.key, window: 5000/h, advertise: true}]`
	matched := newRig(t, policy(t, `routes: [{name: api, match: ["/"], `+limit+`}]`))
	bound := newRig(t, policy(t, `routes: [{name: api, `+limit+`}]`))
	for name, h := range map[string]http.Handler{"matched": matched.Wrap(identifyAs("key")), "bound": bound.Wrap(bound.Route("api")(identifyAs("key")))} {
		equal(t, name, quotaOf(inMemory(t, h).want(200, "GET /")), "4999/5000 key")
	}
}

func TestAnUnknownPlanOrIdentityIsCountedAndLoggedOnce(t *testing.T) {
	var log strings.Builder
	g := newRig(t, policy(t, "limits: ["+plans+"]"), logTo(&log))
	inMemory(t, g.Wrap(identifyAs("key"))).admitted(3, "GET /?plan=Pro")
	inMemory(t, g.Wrap(identifyAs("apikey"))).admitted(2, "GET /")
	equal(t, "counts", fmt.Sprint(g.route("").UnknownPlans, g.route("").Unidentified), "3 2")
	equal(t, "log lines", fmt.Sprint(strings.Count(log.String(), "plan=Pro"), strings.Count(log.String(), "as apikey")), "1 1")
}

func TestAHandlerSeesItsQuotasAndWouldBeRefusals(t *testing.T) {
	for _, by := range []string{"identity.key", "address"} {
		g := newRig(t, policy(t, `no_defaults: true, limits: [{name: trial, by: `+by+`, window: 1/m, mode: shadow}]`))
		s := inMemory(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			httpguard.Identify(w, r, aKey)
			for _, q := range httpguard.Quotas(r) {
				fmt.Fprintf(w, "%s %d/%d", q.Limit, q.Remaining, q.Size)
			}
			for _, d := range httpguard.WouldRefuse(r) {
				fmt.Fprintf(w, ", %s %v", d.Limit, d.Reason)
			}
		})))
		equal(t, by, s.want(200, "GET /").body, "trial 0/1")
		equal(t, by, s.want(200, "GET /").body, "trial 0/1, trial rate_limited")
	}
}
