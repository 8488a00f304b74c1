package overload

import (
	"math"
	"time"
)

type watch struct {
	inFlight int // without those that have been written off
	latest   uint64

	mean     float64 // latency with no queue
	baseline float64 // the same, with each request weighted by its length
	samples  float64

	expected float64 // would be in flight, if each took as long as usual
	usual    float64
	agedAt   int64
	calmFor  float64

	state   watchState
	scouts  cohort
	window  window
	mark    float64
	band    float64
	quick   float64
	scouted tally

	epoch      uint32
	epochAt    int64
	young, old int
	recent     float64
}

type window struct {
	tally
	from                                        int64
	inFlight, arrivals                          float64
	hits, banded, inBand, prompt, failed, count float64
}

type watchState uint8

const (
	calm watchState = iota
	scouting
	comparing
	stopped
)

type cohort struct {
	since       int64
	last        uint64
	size, ended int
}

func (c *cohort) note(s *Slot) bool {
	if s.number <= c.last {
		c.ended++
	}
	return s.number <= c.last
}

func (c *cohort) isOver(part float64) bool { return float64(c.ended) >= part*float64(c.size) }

type tally struct{ n, sum, squares float64 }

func (t *tally) add(latency float64) {
	t.n++
	t.sum += latency
	t.squares += latency * latency
}

func (t *tally) mean() float64   { return t.sum / max(t.n, 1) }
func (t *tally) long() float64   { return t.squares / max(t.sum, 1) }
func (t *tally) weight() float64 { return t.sum * t.sum / max(t.squares, 1) }

func (w *watch) age(now int64) {
	dt := float64(now - w.agedAt)
	w.agedAt = now
	w.expected *= w.baseline / (w.baseline + dt + 1)
	if w.state == calm && w.latest > 0 {
		w.calmFor = min(w.calmFor, K.usualSpan*w.baseline+K.usualMin) + dt
		n := float64(w.inFlight)
		if w.known() {
			n = min(n, 1.5*w.usual+K.k+math.Sqrt(w.usual))
		}
		w.usual += (n - w.usual) * dt / (w.calmFor + 1)
	}
	if float64(now-w.epochAt) > w.horizon() {
		w.inFlight -= w.old
		w.epoch, w.epochAt, w.young, w.old = w.epoch+1, now, 0, w.young
	}
}

func (w *watch) horizon() float64 { return max(float64(10*time.Second), 8*w.recent) }

func (w *watch) begin(now int64) (epoch uint32) {
	w.age(now)
	w.inFlight++
	w.young++
	w.window.arrivals++
	w.expected += w.mean / (w.baseline + 1)
	return w.epoch
}

func (w *watch) leave(epoch uint32, now int64) {
	w.age(now)
	switch w.epoch - epoch {
	case 0:
		w.young--
	case 1:
		w.old--
	}
	w.inFlight = w.young + w.old
}

func (w *watch) observe(s *Slot, latency float64, failed, learn bool) {
	if w.state == calm {
		if learn && s.usual {
			w.learn(tally{1, latency, latency * latency})
		}
		return
	}
	if w.state == scouting && w.scouts.note(s) {
		w.scouted.add(latency)
		if w.scouted.n <= 2 {
			w.quick = w.scouted.long()
		}
	}
	v := &w.window
	v.add(latency)
	if failed {
		v.failed += latency
		return
	}
	v.count += min(latency, w.quick)
	if latency < w.band/16 {
		v.hits++
	} else if latency < w.band {
		v.inBand += latency
		v.banded++
	}
	if latency < 2*w.baseline {
		v.prompt += latency
	}
}

func (w *watch) learn(t tally) {
	if t.n == 0 {
		return
	}
	w.samples += t.n
	part := min(t.n/min(w.samples, K.span*max(w.usual, 1)*min(w.baseline/(w.mean+1)+0.1, 10)), 1)
	squares := w.baseline * w.mean
	squares += (t.squares/t.n - squares) * part
	w.mean += (t.mean() - w.mean) * part
	w.baseline = squares / w.mean
}

func (w *watch) isUsual() bool { return !w.known() || float64(w.inFlight) <= 2*w.usual+K.slack }

func (w *watch) rebase(t *tally) {
	w.mean, w.baseline, w.samples = t.mean(), t.long(), t.n
}

func (w *watch) trusted() bool {
	return w.samples*w.mean > max(K.trust*w.baseline, w.usual*w.calmFor/2)
}

func (w *watch) known() bool { return w.trusted() && w.calmFor > 8*w.baseline }

func (w *watch) swollen(slack float64) bool {
	n := float64(w.inFlight)
	return n > K.swell*w.expected+slack && n > K.swell*w.expected+slack+K.root*math.Sqrt(w.expected)
}

func (w *watch) newWindow(now int64) { w.window = window{from: now, inFlight: float64(w.inFlight)} }

type verdict uint8

const (
	fine verdict = iota
	surged
	slowed
)

func (w *watch) judge(waiting int, now int64) verdict {
	n, v := float64(w.inFlight), &w.window
	if w.state != calm && n <= 1.25*w.expected+2 {
		w.state = calm
	}
	if w.state == calm {
		if w.swollen(K.slack) {
			w.band = 0
			w.state, w.scouts, w.scouted = scouting, cohort{since: now, last: w.latest, size: w.inFlight}, tally{}
			w.newWindow(now)
		}
		return fine
	}
	elapsed := float64(now - v.from)
	failing := v.failed > v.sum/2 && v.failed > 3*v.long()
	asBefore := w.known() && (v.prompt/elapsed > K.l*min(w.usual, w.expected) || elapsed < 2*w.baseline)
	if elapsed < 25e6 && w.known() {
		return fine
	}
	if failing && !asBefore && w.swollen(K.slack) {
		return slowed
	}
	if w.state == scouting {
		usually := w.usual / w.mean * elapsed
		switch {
		case w.known() && w.swollen(K.slack) && v.arrivals > K.surge*usually+K.d*math.Sqrt(usually)+K.surgeMin:
			return surged
		case w.scouts.isOver(K.scouts):
			w.state, w.mark, w.band = comparing, max(n, float64(w.scouts.size)), K.band*max(w.scouted.long(), elapsed*K.c, w.baseline)
			w.newWindow(now)
		case elapsed > 3*w.horizon():
			w.state = calm
		}
		return fine
	}
	if elapsed < w.band/K.band*max(K.wait, K.evidence/w.mark) || v.arrivals-v.hits < K.evidence {
		return fine
	}
	grown := n+float64(waiting) > K.growth*w.mark+math.Sqrt(w.mark)
	dry := v.inBand/elapsed < K.dry*min(w.mark, n) && v.banded < K.dry2*(v.arrivals-v.hits) && !asBefore
	if dry && grown && w.swollen(K.slack) {
		return slowed
	}
	if grown && !dry && v.long() < w.band/K.band*K.rescout && v.n > 0 {
		w.state = calm
		return fine
	}
	if elapsed > max(w.band, v.long())*K.steady {
		if n <= v.inFlight+K.j*math.Sqrt(n) {
			w.learn(v.tally)
			w.usual += (n - w.usual) * min(v.n/w.samples+0.05, 1)
		}
		w.newWindow(now)
	}
	return fine
}
