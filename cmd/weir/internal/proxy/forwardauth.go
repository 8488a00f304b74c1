package proxy

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/fault"
)

// forwardAuth returns the handler of sub-requests. Each describes a request that
// another proxy has received, and is answered 200 or with that request's refusal.
func (s *Server) forwardAuth() http.Handler {
	judge := s.front(s.guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.WriteHeader(http.StatusOK)
	})))
	return http.HandlerFunc(func(w http.ResponseWriter, sub *http.Request) {
		r, err := s.peers.Load().described(sub)
		if err != nil {
			s.errorLog.Print(err)
			http.Error(w, "weir: "+err.Error(), http.StatusBadRequest)
			return
		}
		if sub.URL.Path == "/nginx" {
			w = nginxWriter{w}
		}
		judge.ServeHTTP(w, r)
	})
}

// described returns the request that sub asks about. Guessing at a missing header
// would put every client in one budget, or every request outside its route.
func (p *peers) described(sub *http.Request) (*http.Request, error) {
	if _, trusted := p.peer(sub.RemoteAddr); !trusted {
		return nil, errors.New("a sub-request came from a peer that is not trusted; add your proxy to http.trusted_proxies")
	}
	if sub.Header.Get(p.header) == "" {
		return nil, fmt.Errorf("a sub-request has no %s; have your proxy set it", p.header)
	}
	for _, name := range []string{"X-Forwarded-Method", "X-Forwarded-Host", "X-Forwarded-Uri"} {
		if len(sub.Header[name]) != 1 {
			return nil, fmt.Errorf("a sub-request has %d %s headers; have your proxy set one", len(sub.Header[name]), name)
		}
	}
	r := *sub
	r.Method, r.Host, r.RequestURI = sub.Header.Get("X-Forwarded-Method"), sub.Header.Get("X-Forwarded-Host"), sub.Header.Get("X-Forwarded-Uri")
	r.Body, r.ContentLength = http.NoBody, 0
	var err error
	r.URL, err = url.ParseRequestURI(r.RequestURI)
	if err != nil || !hasPlainPath(r.URL) {
		return nil, errors.New("a sub-request's X-Forwarded-Uri is not a path")
	}
	return &r, nil
}

// An nginxWriter sends every refusal as 403, with the real status in a header,
// because auth_request turns 429 and 503 into 500.
type nginxWriter struct{ http.ResponseWriter }

func (w nginxWriter) WriteHeader(status int) {
	if status != http.StatusOK {
		w.Header().Set("Weir-Status", strconv.Itoa(status))
		status = http.StatusForbidden
	}
	w.ResponseWriter.WriteHeader(status)
}

// checkForwardAuth reports the settings that need to see a request's body or its end.
func checkForwardAuth(c httpguard.Config, faults *fault.List) {
	refuse := func(setting string, set bool, needs, remedy string) {
		if set {
			faults.Addf(setting, "needs to see %s, which --forward-auth never does; %s, or use --to", needs, remedy)
		}
	}
	check := func(at string, r httpguard.Route) {
		refuse(at+"max_body", r.MaxBody > 0, "the body", "set it to none")
		refuse(at+"body_timeout", r.BodyTimeout > 0, "the body", "set it to none")
		refuse(at+"write_timeout", r.WriteTimeout > 0, "the response", "remove it")
		refuse(at+"upstream_timeout", r.UpstreamTimeout > 0, "the response", "remove it")
		refuse(at+"failure_statuses", len(r.FailureStatuses) > 0, "the response", "remove it")
		refuse(at+"cache_status", r.CacheStatus, "the response", "remove it")
		refuse(at+"preset", r.Preset != "", "a request end", "write the route's rates out")
		for i, l := range r.Limits {
			at := fmt.Sprintf("%slimits[%d].", at, i)
			refuse(at+"concurrency", l.Concurrency != 0 && l.Concurrency != budget.None, "a request end", "limit the rate")
			refuse(at+"charge", l.Charge == admission.ChargeFailure, "the response", "limit every request")
			refuse(at+"unit", l.Unit == "bytes", "the body", "count requests")
		}
	}
	check("", httpguard.Route{
		Limits: c.Limits, MaxBody: c.MaxBody, BodyTimeout: c.BodyTimeout, WriteTimeout: c.WriteTimeout, FailureStatuses: c.FailureStatuses,
		UpstreamTimeout: c.UpstreamTimeout,
	})
	for i, r := range c.Routes {
		check(fmt.Sprintf("routes[%d].", i), r)
	}
}
