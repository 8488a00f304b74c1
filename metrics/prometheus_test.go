package metrics_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/metrics"
)

// export returns a function that scrapes gate as Prometheus would.
func export(tb testing.TB, gate *admission.Gate) func() string {
	tb.Helper()
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry))
	if err != nil {
		tb.Fatal(err)
	}
	provider := sdk.NewMeterProvider(sdk.WithReader(reader))
	if _, err := metrics.RegisterReload(provider, func() error { return nil }); err != nil {
		tb.Fatal(err)
	}
	if _, err := metrics.Register(provider, gate); err != nil {
		tb.Fatal(err)
	}
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return func() string {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		return w.Body.String()
	}
}

var (
	sampleLine = regexp.MustCompile(`(?m)^(weir_\w+)\{(.*)\} `)
	metricName = regexp.MustCompile(`\bweir_\w+`)
	matcher    = regexp.MustCompile(`(\w+)(=~|!~|!=|=)"([^"]*)"`)
	grouping   = regexp.MustCompile(`\b(?:by|on|without|ignoring) \(([^)]*)\)`)
	mention    = regexp.MustCompile(`(?:\{\{ ?(?:\$labels\.)?|label_values\(.*, )(\w+)`) // in a legend, an annotation or a variable
)

// An exposition holds the values of each label of each metric.
type exposition map[string]map[string][]string

// exposeEverything scrapes a gate that has had every outcome.
func exposeEverything(t *testing.T) exposition {
	g := fullGate(t, new(admission.Brake))
	policy := g.Policy()
	policy.Limits = append(slices.Clone(policy.Limits), admission.Limit{Name: "auto", By: admission.ByGlobal, Concurrency: budget.Auto})
	if err := g.Update(policy); err != nil {
		t.Fatal(err)
	}
	scrape := export(t, g)
	for reason := admission.Reason(1); reason.String() != "unknown"; reason++ {
		engine.Of(g).Current().Refuse(new(engine.Input), engine.Reason(reason))
	}
	for _, shadow := range []bool{false, true} {
		if err := g.SetShadow("", shadow); err != nil {
			t.Fatal(err)
		}
		visit(g, admission.Request{Cost: 1e6, Cached: true})
	}
	// The proxy exports this one itself, and tests that it does.
	exposed := exposition{"weir_upstream_errors_total": {"job": {"any"}, "instance": {"any"}, "cause": {"no_answer"}}}
	for _, sample := range sampleLine.FindAllStringSubmatch(scrape(), -1) {
		name := sample[1]
		if exposed[name] == nil {
			exposed[name] = map[string][]string{"job": {"any"}, "instance": {"any"}} // Prometheus adds these
		}
		for _, label := range matcher.FindAllStringSubmatch(sample[2], -1) {
			exposed[name][label[1]] = append(exposed[name][label[1]], label[3])
		}
	}
	return exposed
}

// faults returns the metrics, labels and label values that a query, with its
// legend or annotations, names and the exposition lacks.
func (e exposition) faults(query string) (missing []string) {
	names := metricName.FindAllString(query, -1)
	if len(names) == 0 {
		return []string{"any metric of weir's"}
	}
	var labels []string
	for _, m := range slices.Concat(grouping.FindAllStringSubmatch(query, -1), mention.FindAllStringSubmatch(query, -1)) {
		labels = append(labels, strings.Split(m[1], ", ")...)
	}
	for _, name := range names {
		if e[name] == nil {
			missing = append(missing, name)
			continue
		}
		for _, label := range labels {
			if e[name][label] == nil {
				missing = append(missing, name+"{"+label+"}")
			}
		}
		for _, selector := range regexp.MustCompile(name+`\{.*?\}`).FindAllString(query, -1) {
			for _, m := range matcher.FindAllStringSubmatch(selector, -1) {
				for value := range strings.SplitSeq(m[3], "|") {
					if strings.HasPrefix(value, "$") { // a dashboard's variable
						value = ".*"
					}
					if !slices.ContainsFunc(e[name][m[1]], regexp.MustCompile("^"+value+"$").MatchString) {
						missing = append(missing, name+"{"+m[1]+"="+value+"}")
					}
				}
			}
		}
	}
	return missing
}

func readDoc(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile("../docs/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	if err := json.Unmarshal(readDoc(t, "grafana-dashboard.json"), &dashboard); err != nil {
		t.Fatal(err)
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr+" "+target.LegendFormat)
		}
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, variable.Query)
		}
	}
	return queries
}

func alertQueries(t *testing.T) (queries []string) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations struct{ Summary, Description string }
			}
		}
	}
	if err := yaml.Unmarshal(readDoc(t, "prometheus-alerts.yml"), &file); err != nil {
		t.Fatal(err)
	}
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			queries = append(queries, rule.Expr+" "+rule.Annotations.Summary+" "+rule.Annotations.Description)
		}
	}
	return queries
}

func TestTheDashboardAndTheAlertsNameOnlyWhatIsExported(t *testing.T) {
	exposed := exposeEverything(t)
	for file, queries := range map[string][]string{"dashboard": dashboardQueries(t), "alerts": alertQueries(t)} {
		if len(queries) < 10 {
			t.Errorf("%s: only %d queries found", file, len(queries))
		}
		for _, query := range queries {
			if missing := exposed.faults(query); len(missing) > 0 {
				t.Errorf("%s: %s\nlacks %q", file, query, missing)
			}
		}
	}
	for _, typo := range []string{
		`weir_requests`, `weir_shadow{limit="a"}`, `sum by (gate, route) (weir_limit_keys)`,
		`weir_requests_total{outcome=~"ok|limited"}`, `weir_shadow {{ $labels.mode }}`, `label_values(weir_shadow, gates)`,
	} {
		if len(exposed.faults(typo)) == 0 {
			t.Errorf("the check passes %s", typo)
		}
	}
}

func TestTheManualListsEveryMetricAndOutcome(t *testing.T) {
	manual, exposed := string(readDoc(t, "metrics.md")), exposeEverything(t)
	for name := range exposed {
		if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("the manual lacks %s", name)
		}
	}
	for _, outcome := range exposed["weir_requests_total"]["outcome"] {
		if !strings.Contains(manual, "`"+strings.TrimPrefix(outcome, "would_")+"`") {
			t.Errorf("the manual lacks the outcome %s", outcome)
		}
	}
}
