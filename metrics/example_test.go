package metrics_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/metrics"
)

func ExampleRegister() {
	web, err := httpguard.New(httpguard.Config{})
	if err != nil {
		log.Fatal(err)
	}

	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo())
	if err != nil {
		log.Fatal(err)
	}
	if _, err := metrics.Register(sdk.NewMeterProvider(sdk.WithReader(reader)), web.Gate()); err != nil {
		log.Fatal(err)
	}
	scrape := promhttp.HandlerFor(registry, promhttp.HandlerOpts{}) // serve it on an internal listener

	web.Wrap(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	w := httptest.NewRecorder()
	scrape.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(w.Body.String()) {
		if strings.Contains(line, "client_error") {
			fmt.Print(line)
		}
	}
	// Output: weir_requests_total{gate="http",outcome="client_error",route="(none)"} 1
}
