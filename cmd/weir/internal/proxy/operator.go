package proxy

import (
	"fmt"
	"net/http"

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
	mux, gates := http.NewServeMux(), []*admission.Gate{s.guard.Gate(), s.tcp.Gate()}
	if hasAdminToken() {
		page, err := s.newPage(networks)
		if err != nil {
			return nil, err
		}
		mux.Handle("/admin/", page)
		gates = append(gates, page.Gate())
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

func (s *Server) newPage(networks *admin.Networks) (*admin.Handler, error) {
	token, err := adminToken()
	if err != nil {
		return nil, err
	}
	c := admin.Config{Gates: []*admission.Gate{s.guard.Gate()}, Allow: s.settings.AdminAllow, Token: token, Networks: networks, Logger: s.settings.Logger}
	if s.hasTCP.Load() {
		c.Gates = append(c.Gates, s.tcp.Gate())
	}
	if s.settings.To != nil {
		c.Upstream = s.failures.report
	}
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
	s.registerOwn(registry)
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

// registerOwn adds the figures that are the proxy's and not a guard's.
func (s *Server) registerOwn(registry *prometheus.Registry) {
	counter := func(name, help string, labels prometheus.Labels, read func() uint64) {
		opts := prometheus.CounterOpts{Name: name, Help: help, ConstLabels: labels}
		registry.MustRegister(prometheus.NewCounterFunc(opts, func() float64 { return float64(read()) }))
	}
	gauge := func(name, help string, read func() float64) {
		registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, read))
	}
	for cause := range s.failures.report().Errors {
		counter("weir_upstream_errors_total", "Requests to which the upstream gave no whole answer.",
			prometheus.Labels{"cause": cause}, func() uint64 { return s.failures.report().Errors[cause] })
	}
	counter("weir_proxy_crowded_out_total", "Connections and requests that were closed or refused for want of room.", nil, s.crowded.Load)
	gauge("weir_proxy_connections", "Open connections from clients.", func() float64 {
		_, conns := s.room.usage()
		return float64(conns)
	})
	gauge("weir_proxy_room_used_ratio", "The part of the proxy's descriptors and memory that is taken.", func() float64 {
		bytes, _ := s.room.usage()
		return float64(bytes) / float64(s.room.size)
	})
}
