// Package replay runs access logs through a real HTTP guard, on the logs' own
// clock and in bounded memory.
package replay

import (
	"errors"
	"io"
	"iter"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/cmd/weir/internal/accesslog"
	"github.com/weir/weir/cmd/weir/internal/timeline"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
)

// maxInFlight bounds the requests that are kept in flight, each on a coroutine.
const maxInFlight = 1 << 14

// A Setup is what logs are replayed against.
type Setup struct {
	Config httpguard.Config
	Geo    admission.Geo // without one, country rules are left out
}

// A player feeds entries to a guard. Its coroutines take turns, so nothing in
// it needs a lock.
type player struct {
	guard   *httpguard.Guard
	handler http.Handler
	header  string
	now     time.Time

	current  *visit
	inFlight timeline.Queue[func()] // each ends a request

	routes    map[string]*route
	guardWide *route // every route that meets the guard-wide limits
	census    census
	seen      sightings
	report    Report
}

// A visit is one request on its way through the guard.
type visit struct {
	status  int
	pause   func() // returns when the request's time is up; nil if it takes none
	refusal admission.Reason
}

// A route gathers the figures of one route.
type route struct {
	httpguard.Route
	requests, refused int64
	clients           *population
}

// sightings count what limits the worth of a replay.
type sightings struct {
	coarse, untimed, private, cutShort int64
}

// Run replays the logs, merged by time.
func Run(setup Setup, logs ...accesslog.Log) (*Report, error) {
	c, notes, err := adapt(setup)
	if err != nil {
		return nil, err
	}
	p, err := newPlayer(c, setup.Geo)
	if err != nil {
		return nil, err
	}
	stream, err := accesslog.Open(p.header, logs...)
	if err != nil {
		return nil, err
	}
	defer func() {
		for p.inFlight.Len() > 0 {
			p.endNext()
		}
	}()
	for {
		e, err := stream.Next()
		if errors.Is(err, io.EOF) {
			return p.conclude(c, stream.Counts, notes), nil
		} else if err != nil {
			return nil, err
		}
		if !p.play(e) {
			stream.NotRequests++
		}
	}
}

func newPlayer(c httpguard.Config, geo admission.Geo) (*player, error) {
	resolver, err := keying.NewResolver(c.Proxies)
	if err != nil {
		return nil, err
	}
	p := &player{header: resolver.Header(), routes: map[string]*route{}}
	p.report.Reasons = map[string]int64{}
	p.guardWide = &route{clients: p.census.add()}
	for _, r := range append([]httpguard.Route{{}}, c.Routes...) {
		p.routes[r.Name] = &route{Route: r, clients: p.census.add()}
	}
	p.guard, err = httpguard.New(c,
		admission.WithClock(func() time.Time { return p.now }),
		admission.WithLogger(slog.New(slog.DiscardHandler)),
		admission.WithGeo(geo),
		httpguard.OnRefuse(func(w http.ResponseWriter, _ *http.Request, r httpguard.Refusal) {
			p.current.refusal = r.Reason
			w.WriteHeader(r.Status)
		}))
	if err != nil {
		return nil, err
	}
	p.handler = p.guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		v := p.current
		if v.pause != nil {
			v.pause()
		}
		if v.status >= 200 {
			w.WriteHeader(v.status)
		}
	}))
	return p, nil
}

// play reports false for an entry that net/http would not have passed on.
func (p *player) play(e accesslog.Entry) bool {
	r, ok := p.request(e)
	if !ok {
		return false
	}
	for p.inFlight.Len() > 0 && !p.inFlight.Earliest().After(e.Start) {
		p.endNext()
	}
	p.now = e.Start
	rt, client := p.routes[p.guard.Match(r)], p.guard.Client(r)

	// Times in whole seconds would make requests overlap that did not.
	var lasts time.Duration
	if e.Precise {
		lasts = e.Duration
	}
	v := &visit{status: e.Status}
	p.current = v
	// On a route that caches its status, one request can wait for another.
	if lasts == 0 || rt.CacheStatus {
		p.handler.ServeHTTP(response{}, r)
	} else {
		p.begin(v, r, e.Start.Add(lasts))
	}
	p.count(e, rt, client, lasts, v.refusal)
	return true
}

// begin serves r up to the handler, and leaves it there until the given time.
func (p *player) begin(v *visit, r *http.Request, until time.Time) {
	if p.inFlight.Len() == maxInFlight {
		p.seen.cutShort++
		p.inFlight.Pop()()
	}
	next, end := iter.Pull(func(yield func(struct{}) bool) {
		v.pause = func() { yield(struct{}{}) }
		p.handler.ServeHTTP(response{}, r)
	})
	if _, paused := next(); paused {
		p.inFlight.Push(until, end)
	}
}

func (p *player) endNext() {
	p.now = p.inFlight.Earliest()
	p.inFlight.Pop()()
}

func (p *player) request(e accesslog.Entry) (_ *http.Request, ok bool) {
	u, err := url.ParseRequestURI(e.Target)
	if e.Method == http.MethodConnect && !strings.HasPrefix(e.Target, "/") {
		u, err = &url.URL{Host: e.Target}, nil
	}
	if err != nil {
		return nil, false
	}
	r := &http.Request{
		Method: e.Method, URL: u, RequestURI: e.Target, Host: e.Host, RemoteAddr: "@",
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: http.Header{}, Body: http.NoBody, ContentLength: max(e.BodyBytes, 0),
	}
	if u.Host != "" {
		r.Host = u.Host
	}
	if e.Peer.IsValid() {
		r.RemoteAddr = netip.AddrPortFrom(e.Peer, 1).String()
	}
	if e.Forwarded != "" {
		r.Header[p.header] = []string{e.Forwarded}
	}
	if e.Method == http.MethodOptions { // few logs have the headers, and nearly all are preflights
		r.Header.Set("Origin", "null")
		r.Header.Set("Access-Control-Request-Method", http.MethodPost)
	}
	return r, true
}

func (p *player) count(e accesslog.Entry, rt *route, client netip.Addr, lasts time.Duration, refusal admission.Reason) {
	if p.report.Requests++; p.report.Requests == 1 {
		p.report.From = e.Start
	}
	p.report.To = e.Start
	if refusal != 0 {
		p.report.Refused++
		p.report.Reasons[refusal.String()]++
	}
	if !e.Precise {
		p.seen.coarse++
	}
	if !e.Precise || !e.Timed {
		p.seen.untimed++
	}
	if client = client.Unmap(); !client.IsGlobalUnicast() || client.IsPrivate() {
		p.seen.private++
	}

	tally := func(r *route) {
		if r.requests++; refusal != 0 {
			r.refused++
		}
		p.census.note(r.clients, client, e.Start, lasts, refusal != 0)
	}
	if tally(rt); rt.Class != admission.Isolated {
		tally(p.guardWide)
	}
}

// A response discards what is written to it.
type response http.Header

func (r response) Header() http.Header       { return http.Header(r) }
func (response) Write(b []byte) (int, error) { return len(b), nil }
func (response) WriteHeader(int)             {}
