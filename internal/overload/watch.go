package overload

import (
	"math"
	"time"
)

// A watch follows some requests that nothing limits, learns how long they take,
// and tells when they are overloaded.
type watch struct {
	inFlight int // without those that have been written off

	baseline float64 // the mean latency with no queue
	long     float64 // the same, with each request weighted by its length
	samples  float64

	// Numbers of slots, as of agedAt.
	expected float64 // would be in flight, if each took as long as usual
	useful   float64 // the work being done: throughput times baseline
	usual    float64 // a slow average of expected
	agedAt   int64

	state        watchState
	since        int64 // when that began
	scouts       int   // yet to return
	mark         float64
	tally        tally
	scoutLatency float64

	epoch      uint32
	epochAt    int64
	young, old int
	recent     float64
}

type watchState uint8

const (
	calm watchState = iota
	scouting
	comparing
)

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
	keep := w.long / (w.long + dt + 1)
	w.expected *= keep
	w.useful *= keep
	if w.state == calm {
		w.usual += (min(w.expected, float64(w.inFlight)*2+1) - w.usual) * dt / (dt + min(K.usualSpan*w.long+2e9, w.samples*w.baseline/max(w.usual, 0.01)/2) + 1)
	}
	if float64(now-w.epochAt) > max(float64(10*time.Second), 8*w.recent) {
		w.inFlight -= w.old
		w.epoch, w.epochAt, w.young, w.old = w.epoch+1, now, 0, w.young
	}
}

func (w *watch) begin(now int64) (epoch uint32) {
	w.age(now)
	w.inFlight++
	w.young++
	w.expected += w.baseline / (w.long + 1)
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

func (w *watch) observe(latency float64, learn bool, now int64) {
	w.useful += min(latency, w.long) / (w.long + 1)
	w.recent += (latency - w.recent) * latency / (latency + 4*w.recent)
	switch began := now - int64(latency); {
	case w.state == calm && (learn || w.samples < 8):
		w.learn(latency)
	case w.state == scouting && began <= w.since:
		w.scouts--
		w.tally.add(latency)
	case w.state == comparing:
		w.tally.add(latency)
	}
}

func (w *watch) learn(latency float64) {
	w.samples++
	if w.samples > 16 {
		latency = min(latency, K.clip*w.long)
	}
	span := min(w.samples, K.span*max(w.usual, 1)*min(w.long/(w.baseline+1)+0.1, 10))
	squares := w.long * w.baseline
	squares += (latency*latency - squares) / span
	w.baseline += (latency - w.baseline) / span
	w.long = squares / w.baseline
}

func (w *watch) rebase(baseline, long float64) {
	w.baseline, w.long, w.samples = baseline, max(long, baseline), 16
}

func (w *watch) trusted() bool { return w.samples >= K.trust }

func (w *watch) swollen() bool {
	n := float64(w.inFlight)
	return n > K.swell*w.expected+K.slack && n > K.swell*w.expected+K.slack+K.root*math.Sqrt(w.expected)
}

func (w *watch) enter(s watchState, now int64) { w.state, w.since, w.tally = s, now, tally{} }

// overloaded moves the watch on.
func (w *watch) overloaded(now int64) bool {
	n, elapsed := float64(w.inFlight), float64(now-w.since)
	if w.state != calm && n <= 1.5*w.expected+2 {
		w.enter(calm, now)
	}
	switch w.state {
	case calm:
		if !w.swollen() {
			return false
		}
		if w.trusted() && w.expected > K.surge*w.usual+1 {
			return true
		}
		w.enter(scouting, now)
		w.scouts = w.inFlight - w.inFlight/int(K.scoutLeft)
	case scouting:
		if w.scouts <= 0 {
			w.mark, w.scoutLatency = n, w.tally.mean()
			w.enter(comparing, now)
		} else if elapsed > 4*max(float64(10*time.Second), 8*w.recent) {
			w.enter(calm, now)
		}
	case comparing:
		growth := (n - math.Sqrt(w.mark)) / w.mark
		behind := (n + w.mark) / 2 * elapsed / (w.tally.sum + w.scoutLatency)
		if growth > K.growth && growth*behind > K.evidence && (w.tally.n == 0 || w.tally.long() > K.slower*w.scoutLatency) {
			return true
		}
		if elapsed > K.steady*w.tally.long() && w.tally.weight() > 16 && growth < 1.1 && w.tally.sum > 0 {
			w.rebase(w.tally.mean(), w.tally.long())
			w.expected, w.usual = n, n
			w.enter(calm, now)
		}
	}
	return false
}
