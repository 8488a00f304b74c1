package hostile

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/testkit/testload"
	"github.com/weir/weir/metrics"
)

// operatorsView returns a function that reads gate's metrics and its page's status.
func operatorsView(t *testing.T, gate *admission.Gate) func() string {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo())
	check(err)
	_, err = metrics.Register(sdk.NewMeterProvider(sdk.WithReader(reader)), gate)
	check(err)
	password := strings.Repeat("0123456789abcdef", 4)
	t.Setenv("WEIR_TEST_TOKEN", password)
	token, err := admin.TokenFromEnv("WEIR_TEST_TOKEN")
	check(err)
	page, err := admin.New(admin.Config{Gates: []*admission.Gate{gate}, Allow: []string{"127.0.0.1"}, Token: token})
	check(err)
	return func() string {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "http://127.0.0.1/api/v1/status", nil)
		r.RemoteAddr = "127.0.0.1:50000"
		r.Header.Set("Authorization", "Bearer "+password)
		page.ServeHTTP(w, r)
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
		return w.Body.String()
	}
}

func TestAnOverloadCanBeSeenButNotTheSecretInItsPath(t *testing.T) {
	const secret = "opensesame" // it has the form of a word, and recurs
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		var gate *admission.Gate
		workers := make(chan struct{}, 4)
		h := httpguard.Adaptive(httpguard.ExposeGate(&gate), admission.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))(
			http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				workers <- struct{}{}
				time.Sleep(100 * time.Millisecond)
				<-workers
			}))
		view := operatorsView(t, gate)

		// Many clients have hooks, and one of them makes nearly all the calls.
		var clients sync.WaitGroup
		send := func(perSecond, seconds int) {
			for n := range perSecond * seconds {
				r := httptest.NewRequest(http.MethodPost, "/hooks/"+secret, nil)
				if n%10 == 0 {
					r.URL.Path, r.RemoteAddr = fmt.Sprint("/hooks/", n), fmt.Sprintf("10.%d.0.1:50000", n/10%250)
				}
				clients.Go(func() { h.ServeHTTP(httptest.NewRecorder(), r) })
				time.Sleep(time.Second / time.Duration(perSecond))
			}
		}
		expect := func(when, text string, patterns ...string) {
			t.Helper()
			for _, pattern := range patterns {
				if !regexp.MustCompile(pattern).MatchString(text) {
					t.Errorf("%s: no %s in:\n%s", when, pattern, text)
				}
			}
			if strings.Contains(text, secret) {
				t.Errorf("%s: the secret is in:\n%s", when, text)
			}
		}
		const overloaded = `weir_limit_overloaded\{cause="latency",gate="http",limit="server"\} `
		send(20, 10)
		expect("before", view(), overloaded+"0", `"name":"POST /hooks/\*","strained":false`)
		send(200, 15)
		expect("during", view(), overloaded+"1", `weir_limit_strained_endpoints\{.*\} [1-9]`,
			`weir_limit_latency_seconds\{.*\} 0\.[1-9]`, `weir_limit_baseline_seconds\{.*\} 0\.[01]\d*\n`, `weir_limit_max_in_flight\{.*\} \d\d?\n`,
			`"overload":\{"cause":"latency","since":"2000-01-01T\d\d:\d\d:1\d`, `"name":"POST /hooks/\*","strained":true`)
		send(10, 60)
		clients.Wait()
		expect("after", view(), overloaded+"0")
		expect("the log", log.String(),
			`WARN msg="weir: overload began" gate=http limit=server cause=latency endpoints="POST /hooks/\*" cap=\d+ latency=\d\S+s baseline=\d\S+s\n`,
			`INFO msg="weir: overload ended" gate=http limit=server endpoints="POST /hooks/\*" lasted=\d`)
	})
}

func TestAShortageOfMemoryCanBeSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		var gate *admission.Gate
		httpguard.Adaptive(httpguard.ExposeGate(&gate), admission.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		var tickets []admission.Ticket
		admit := func() bool {
			ticket, d := gate.Admit(admission.Request{Addr: netip.MustParseAddr("192.0.2.1")})
			tickets = append(tickets, ticket)
			return d.Admitted()
		}
		testload.FillMemory(t, admit)
		seen := operatorsView(t, gate)()
		for _, ticket := range tickets {
			ticket.Done()
		}
		for range 60 {
			time.Sleep(time.Second)
			admit()
			tickets[len(tickets)-1].Done()
		}
		seen += log.String()
		for _, pattern := range []string{
			`weir_limit_overloaded\{cause="memory",gate="http",limit="server"\} 1`,
			`"overload":\{"cause":"memory".*"memory_limit":268435456`,
			`WARN msg="weir: overload began" gate=http limit=server cause=memory cap=\d\d? memory_used=\d{8,9} memory_limit=268435456\n`,
			`INFO msg="weir: overload ended" gate=http limit=server`,
		} {
			if !regexp.MustCompile(pattern).MatchString(seen) {
				t.Errorf("no %s in:\n%s", pattern, seen)
			}
		}
	})
}
