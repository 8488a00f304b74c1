package metrics_test

import (
	"regexp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
)

func TestTheLineAndItsWaitsAreReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(t, admission.Protocol{Name: "http"}, admission.Policy{NoDefaults: true, Limits: []admission.Limit{
			{Name: "server", By: admission.ByGlobal, Concurrency: 1, Wait: 1500 * time.Millisecond, MaxWaiting: 7},
		}})
		reader, scrape := watch(t, g), export(t, g)
		running, _ := g.Admit(admission.Request{Addr: client(1)})
		defer running.Done()
		go g.Wait(t.Context(), admission.Request{Addr: client(2)})
		synctest.Wait()
		expect(t, reader, map[string]int64{
			"weir.limit.waiting{gate=http,limit=server}":     1,
			"weir.limit.max_waiting{gate=http,limit=server}": 7,
		})
		time.Sleep(2 * time.Second)
		expect(t, reader, map[string]int64{
			"weir.limit.waiting{gate=http,limit=server}":               0,
			"weir.limit.waited{gate=http,limit=server}":                1,
			"weir.limit.shed{gate=http,limit=server,priority=normal}":  1,
			"weir.limit.shed{gate=http,limit=server,priority=high}":    0,
			"weir.requests{gate=http,outcome=overloaded,route=(none)}": 1,
		})
		if text := scrape(); !regexp.MustCompile(`(?m)^weir_limit_wait_seconds_total\{.*\} 1\.5$`).MatchString(text) {
			t.Errorf("no wait of 1.5 s in:\n%s", text)
		}
	})
}

func TestAnAutoCapIsReportedAndSoIsOverloadWhereItCanHappen(t *testing.T) {
	g := newGate(t, admission.Protocol{Name: "http"}, admission.Policy{
		Limits: []admission.Limit{{Name: "server", By: admission.ByGlobal, Concurrency: budget.Auto, MaxConcurrency: 900}},
		Routes: []admission.Route{
			{Name: "plain"},
			{Name: "borrows", Class: admission.Isolated, Use: []string{"server"}},
			{Name: "apart", Class: admission.Isolated, Limits: []admission.Limit{{Name: "fixed", By: admission.ByGlobal, Concurrency: 2}}},
		},
	})
	reader := watch(t, g)
	expect(t, reader, map[string]int64{
		"weir.limit.max_in_flight{gate=http,limit=server}":          int64(max(g.Stats().Limits[0].Cap, 1)),
		"weir.limit.max_concurrency{gate=http,limit=server}":        900,
		"weir.limit.waited{gate=http,limit=server}":                 0,
		"weir.requests{gate=http,outcome=overloaded,route=(none)}":  0,
		"weir.requests{gate=http,outcome=overloaded,route=plain}":   0,
		"weir.requests{gate=http,outcome=overloaded,route=borrows}": 0,
	})
	got := collect(t, reader)
	for _, name := range []string{
		"weir.requests{gate=http,outcome=overloaded,route=apart}",
		"weir.limit.max_concurrency{gate=http,limit=fixed}", "weir.limit.waiting{gate=http,limit=fixed}",
	} {
		if _, ok := got[name]; ok {
			t.Errorf("%s is reported", name)
		}
	}
}
