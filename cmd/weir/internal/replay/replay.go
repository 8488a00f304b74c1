// Package replay runs access logs through a real HTTP guard, on the logs' own
// clock and in bounded memory.
package replay

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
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
	Fields accesslog.Fields
}

// A player feeds entries to a guard. One goroutine runs play, whose coroutines
// take turns, and another runs count. They write to different fields, so nothing
// needs a lock.
type player struct {
	guard      *httpguard.Guard
	handler    http.Handler
	identities *identities
	proxies    *keying.Resolver
	trustsUnix bool
	now        time.Time

	current  *visit
	inFlight timeline.Queue[*visit]
	idle     []*visit

	seen     sightings
	outcomes *relay[outcome]

	// These are count's to change.
	routes    map[string]*route
	guardWide *route // every route that meets the guard-wide limits
	census    census
	report    Report
}

// A route gathers the figures of one route.
type route struct {
	httpguard.Route
	requests, refused int64
	clients           *population
}

// sightings count what limits the worth of a replay.
type sightings struct {
	coarse, untimed, noStatus, cutShort   int64
	private, proxyAsClient, headerIgnored int64
}

// Run replays the logs, merged by time.
func Run(setup Setup, logs ...accesslog.Log) (*Report, error) {
	c, notes, err := adapt(setup)
	if err != nil {
		return nil, err
	}
	resolver, err := keying.NewResolver(c.Proxies)
	if err != nil {
		return nil, err
	}
	ids := newIdentities(c.Identities)
	stream, err := accesslog.Open(accesslog.Options{ClientHeader: resolver.Header(), Headers: ids.headers, Fields: setup.Fields}, logs...)
	if err != nil {
		return nil, err
	}
	c.Identities = ids.sources(stream)
	p := &player{proxies: resolver, trustsUnix: c.TrustUnixSocket, identities: ids, routes: map[string]*route{}}
	if err := p.build(c, setup.Geo); err != nil {
		return nil, err
	}
	if err := p.playAll(stream); err != nil {
		return nil, err
	}
	return p.conclude(c, stream, notes), nil
}

func (p *player) playAll(stream *accesslog.Stream) error {
	p.outcomes = newRelay(p.count)
	var notRequests int64
	entries := newRelay(func(e *accesslog.Entry) {
		if !p.play(e) {
			notRequests++
		}
	})
	e, err := stream.Next()
	for ; err == nil; e, err = stream.Next() {
		entries.send(e)
	}
	entries.close()
	p.stop()
	p.outcomes.close()
	stream.NotRequests += notRequests
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// build makes the guard, and a place for the figures of each route.
func (p *player) build(c httpguard.Config, geo admission.Geo) (err error) {
	p.report.Reasons = map[string]int64{}
	p.guardWide = &route{clients: p.census.add()}
	for _, r := range append([]httpguard.Route{{}}, c.Routes...) {
		p.routes[r.Name] = &route{Route: r, clients: p.census.add()}
	}
	if len(c.Routes) == 0 {
		p.guardWide = p.routes[""]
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
		return err
	}
	p.handler = p.guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		v := p.current
		v.pause()
		if v.status >= 200 {
			w.WriteHeader(v.status)
		}
	}))
	return nil
}

// play reports false for an entry that net/http would not have passed on.
func (p *player) play(e *accesslog.Entry) bool {
	for p.inFlight.Len() > 0 && !p.inFlight.Earliest().After(e.Start) {
		p.endNext()
	}
	if len(p.idle) == 0 {
		p.idle = append(p.idle, newVisit())
	}
	v := p.idle[len(p.idle)-1]
	if !v.prepare(e, p.proxies.Header()) {
		return false
	}
	p.now, p.current = e.Start, v
	r := &v.request
	p.identities.supply(e, r.Header)
	rt, client := p.routes[p.guard.Match(r)], p.guard.Client(r)
	p.inspect(e, client)

	// Times in whole seconds would make requests overlap that did not.
	var lasts time.Duration
	if e.Precise {
		lasts = e.Duration
	}
	// On a route that caches its status, one request can wait for another.
	if lasts == 0 || rt.CacheStatus {
		p.handler.ServeHTTP(v.response, r)
	} else {
		p.idle = p.idle[:len(p.idle)-1]
		p.begin(v, e.Start.Add(lasts))
	}
	p.outcomes.send(outcome{rt, client, e.Start, lasts, v.refusal})
	return true
}

// inspect counts what e lacks, and whether its peer was taken for the client
// although it is, or seems to be, a proxy.
func (p *player) inspect(e *accesslog.Entry, client netip.Addr) {
	if e.Status == 0 {
		p.seen.noStatus++
	}
	if !e.Precise {
		p.seen.coarse++
	}
	if !e.Precise || !e.Timed {
		p.seen.untimed++
	}
	if !client.IsGlobalUnicast() || client.IsPrivate() {
		p.seen.private++
	}
	if client != e.Peer.Unmap() {
		return
	}
	if p.proxies.Trusts(client) || p.trustsUnix && !client.IsValid() {
		p.seen.proxyAsClient++
	} else if e.Forwarded != "" && e.Forwarded != client.String() {
		p.seen.headerIgnored++
	}
}

// begin serves v up to the handler, and leaves it there until the given time.
func (p *player) begin(v *visit, until time.Time) {
	if p.inFlight.Len() == maxInFlight {
		p.seen.cutShort++
		p.end(p.inFlight.Pop())
	}
	if v.begin(p.handler) {
		p.inFlight.Push(until, v)
	} else {
		p.idle = append(p.idle, v)
	}
}

func (p *player) end(v *visit) {
	v.resume()
	p.idle = append(p.idle, v)
}

func (p *player) endNext() {
	p.now = p.inFlight.Earliest()
	p.end(p.inFlight.Pop())
}

// stop ends the requests in flight, and all coroutines.
func (p *player) stop() {
	for p.inFlight.Len() > 0 {
		p.endNext()
	}
	for _, v := range p.idle {
		v.stop()
	}
}

// An outcome is what became of one request.
type outcome struct {
	route   *route
	client  netip.Addr
	at      time.Time
	lasts   time.Duration
	refusal admission.Reason
}

func (p *player) count(o *outcome) {
	p.report.Requests++
	if p.report.Requests == 1 {
		p.report.From = o.at
	}
	p.report.To = o.at
	if o.refusal != 0 {
		p.report.Refused++
		p.report.Reasons[o.refusal.String()]++
	}
	tally := func(r *route) {
		r.requests++
		if o.refusal != 0 {
			r.refused++
		}
		p.census.note(r.clients, o.client, o.at, o.lasts, o.refusal != 0)
	}
	tally(o.route)
	if o.route.Class != admission.Isolated && o.route != p.guardWide {
		tally(p.guardWide)
	}
}
