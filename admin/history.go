package admin

import (
	"math"
	"slices"
	"sync"
	"time"
	"weak"

	"github.com/weir/weir/internal/engine"
)

// historyLength is in samples, which are a second apart.
const historyLength = 300

// A history is the last minutes. The handler keeps it, since an operator opens the page
// only once the trouble has begun.
type history struct {
	mu       sync.Mutex
	samples  []sample
	policies []policySince // in the order of the gates

	reloadError string
	reloadSince time.Time
}

type sample struct {
	at             time.Time
	gates          []traffic
	upstreamErrors uint64
}

type policySince struct {
	snapshot *engine.Snapshot
	since    time.Time
}

// traffic is a gate's totals. Served includes wouldRefuse and cached answers, and failed is
// the server errors.
type traffic struct{ served, failed, refused, wouldRefuse, inFlight, waiting uint64 }

func (t traffic) offered() uint64 { return t.served + t.failed + t.refused + t.inFlight + t.waiting }

func trafficOf(s *engine.Snapshot) (t traffic) {
	for _, rt := range s.Routes() {
		t.served += rt.Outcomes(engine.OK) + rt.Outcomes(engine.ClientError) + rt.Outcomes(engine.Cached)
		t.failed += rt.Outcomes(engine.ServerError)
		t.inFlight += uint64(rt.InFlight())
		for reason := engine.Reason(1); reason < engine.Reasons; reason++ {
			t.refused += rt.Refusals(reason, false)
			t.wouldRefuse += rt.Refusals(reason, true)
		}
	}
	t.served += t.wouldRefuse
	for _, l := range s.Limits() {
		if l.Identity != "" || l.Unit != "" {
			continue // its waiters are in flight already
		}
		t.waiting += uint64(l.Turns.Waiting())
		if l.Slots != nil {
			t.waiting += uint64(l.Pool.Stats().Waiting)
		}
	}
	return t
}

// keepHistory takes a sample every second, for as long as anything else has the handler.
func keepHistory(handler weak.Pointer[Handler]) {
	time.AfterFunc(time.Second, func() {
		if h := handler.Value(); h != nil {
			h.takeSample()
			keepHistory(handler)
		}
	})
}

func (h *Handler) sample() sample {
	s := sample{at: time.Now()}
	for _, g := range h.config.Gates {
		s.gates = append(s.gates, trafficOf(inside(g)))
	}
	if h.config.Upstream != nil {
		s.upstreamErrors = total(h.config.Upstream().Errors)
	}
	return s
}

func (h *Handler) takeSample() {
	h.noticeReloads()
	p, s := &h.past, h.sample()
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.samples) > historyLength {
		p.samples = slices.Delete(p.samples, 0, 1)
	}
	p.samples = append(p.samples, s)
}

// reloads says since when each gate has had its policy, and a reload its fault.
type reloads struct {
	loaded      []time.Time
	fault       string
	faultySince time.Time
}

// noticeReloads looks for what has changed, since a watcher reloads without the handler.
func (h *Handler) noticeReloads() (r reloads) {
	if h.config.ReloadErr != nil {
		if err := h.config.ReloadErr(); err != nil {
			r.fault = err.Error()
		}
	}
	p, now := &h.past, time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.fault != p.reloadError {
		p.reloadError, p.reloadSince = r.fault, now
	}
	if r.fault != "" {
		r.faultySince = p.reloadSince
	}
	for i, g := range h.config.Gates {
		if s := inside(g); s != p.policies[i].snapshot {
			p.policies[i] = policySince{s, now}
		}
		r.loaded = append(r.loaded, p.policies[i].since)
	}
	return r
}

// rates are requests a second. Each list has one for each of Ago, the oldest first.
type rates struct {
	Ago            []float64             `json:"ago_seconds"`
	Gates          map[string]*gateRates `json:"gates"`
	UpstreamErrors []float64             `json:"upstream_errors,omitempty"`
}

type gateRates struct {
	Offered     []float64 `json:"offered"`
	Served      []float64 `json:"served"`
	Failed      []float64 `json:"failed"`
	Refused     []float64 `json:"refused"`
	WouldRefuse []float64 `json:"would_refuse"`
}

func (h *Handler) history() rates {
	h.past.mu.Lock()
	samples := slices.Clone(h.past.samples)
	h.past.mu.Unlock()
	rounded := func(x float64) float64 { return math.Round(100*x) / 100 }
	series := func(count func(sample) uint64) []float64 {
		list := []float64{}
		for i, s := range samples[1:] {
			// A total falls when a route leaves the policy.
			added := count(s) - min(count(s), count(samples[i]))
			list = append(list, rounded(float64(added)/s.at.Sub(samples[i].at).Seconds()))
		}
		return list
	}
	out := rates{Ago: []float64{}, Gates: map[string]*gateRates{}}
	for _, s := range samples[1:] {
		out.Ago = append(out.Ago, rounded(time.Since(s.at).Seconds()))
	}
	for i, g := range h.config.Gates {
		out.Gates[g.Name()] = &gateRates{
			Offered:     series(func(s sample) uint64 { return s.gates[i].offered() }),
			Served:      series(func(s sample) uint64 { return s.gates[i].served }),
			Failed:      series(func(s sample) uint64 { return s.gates[i].failed }),
			Refused:     series(func(s sample) uint64 { return s.gates[i].refused }),
			WouldRefuse: series(func(s sample) uint64 { return s.gates[i].wouldRefuse }),
		}
	}
	if h.config.Upstream != nil {
		out.UpstreamErrors = series(func(s sample) uint64 { return s.upstreamErrors })
	}
	return out
}
