package proxy

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/metrics"
)

const noPage = "off, since " + tokenVariable + " is not set"

// newOperator returns the handler of the second listener.
func (s *Server) newOperator(networks *admin.Networks) (http.Handler, error) {
	mux, gates := http.NewServeMux(), []*admission.Gate{s.guard.Gate()}
	if hasAdminToken() {
		page, err := s.newPage(gates, networks)
		if err != nil {
			return nil, err
		}
		mux.Handle("/admin/", page)
		gates = append(slices.Clip(gates), page.Gate())
	} else {
		mux.HandleFunc("/admin/", func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "the page is "+noPage, http.StatusNotFound)
		})
	}
	scrape, err := s.newMetrics(gates)
	if err != nil {
		return nil, err
	}
	mux.Handle("GET /metrics", scrape)
	mux.Handle("GET /{$}", http.RedirectHandler("/admin/", http.StatusFound))

	// Probes come from a node or a balancer, and tell nothing, so anybody may ask.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if s.leaving.Load() {
			http.Error(w, "draining", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux, nil
}

func (s *Server) newPage(gates []*admission.Gate, networks *admin.Networks) (*admin.Handler, error) {
	token, err := adminToken()
	if err != nil {
		return nil, err
	}
	c := admin.Config{Gates: gates, Allow: s.settings.AdminAllow, Token: token, Networks: networks, Logger: s.settings.Logger}
	if s.settings.Policy != "" || s.settings.TLSCert != "" || s.settings.Geo != "" {
		c.Reload, c.ReloadErr = s.watcher.Reload, s.watcher.Err
	}
	return admin.New(c)
}

func (s *Server) newMetrics(gates []*admission.Gate) (http.Handler, error) {
	scrapers, err := httpguard.New(httpguard.Config{Policy: admission.Policy{Allow: s.settings.AdminAllow, NoDefaults: true}},
		admission.WithName("metrics"), admission.WithLogger(s.settings.Logger))
	if err != nil {
		return nil, err
	}

	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	provider := sdk.NewMeterProvider(sdk.WithReader(reader))
	if _, err := metrics.RegisterReload(provider, s.watcher.Err); err != nil {
		return nil, err
	}
	if _, err := metrics.Register(provider, gates...); err != nil {
		return nil, err
	}
	return scrapers.Wrap(promhttp.HandlerFor(registry, promhttp.HandlerOpts{})), nil
}
