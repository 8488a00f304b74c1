package overload

import (
	"math"
	"time"
)

// A watch learns what is usual for one endpoint, and looks for evidence that its
// requests queue. By Little's law, arrivals times latency are in flight. When far more
// are, the work has either become slower, which is no reason to refuse it, or it queues.
// The watch tells which by scouts: the requests that were in flight when it noticed.
// After slower work, later requests take as long as the scouts did. In a growing queue,
// they take ever longer.
type watch struct {
	mean, baseline float64 // latency with no queue: plain, and as [tally.long]
	samples        float64
	recent         float64 // latency of late, queue or not

	inFlight int
	expected float64 // would be in flight, if each took as long as usual
	usual    float64 // is in flight, on average, while calm
	calmFor  float64
	agedAt   int64
	latest   uint64 // the number of its youngest slot

	starved bool // the last request spent most of its time waiting for a processor
	crowded bool // a burst of arrivals came just before it began to scout
	state   watchState
	scouts  cohort
	scouted tally
	mark    float64 // in flight when the scouts were back
	band    float64 // a latency under this is no worse than the scouts'
	window  window

	// Requests that outlast two epochs, such as endless streams, are written off.
	epoch      uint32
	epochAt    int64
	young, old int
}

type watchState uint8

const (
	calm      watchState = iota // it learns, until far more are in flight than expected
	scouting                    // until most scouts are back
	comparing                   // until there is a verdict, or the slower work is the usual
)

// A window is what has happened since a watch last changed its state or learnt.
type window struct {
	from               int64
	inFlight, arrivals float64
	ended, failed      tally
	inBand             tally
	hits               float64 // ended far sooner than the scouts, as if from a cache
	prompt             float64 // slot time of those that took no longer than usual
}

const (
	// An endpoint is swollen with swell times what is expected in flight, and slack more.
	swell, slack = 2.0, 5.0
	// A surge is that many times the usual arrivals.
	surge = 1.7
	// mostScouts must be back. To wait for all would be to wait for the unluckiest.
	mostScouts = 0.6
	// evidence is the fewest arrivals to judge by.
	evidence = 10.0
	// A queue has grown by growth since the scouts were back, and under the part dry
	// of its work is as quick as theirs.
	growth, dry = 1.3, 0.25
	// Any process may stand still for a pause.
	pause = 25 * time.Millisecond
)

// age brings the watch up to now.
func (w *watch) age(now int64) {
	dt := float64(now - w.agedAt)
	w.agedAt = now
	w.expected *= w.baseline / (w.baseline + dt + 1)
	if w.state == calm && w.latest > 0 {
		w.calmFor = min(w.calmFor, 50*w.baseline+float64(10*time.Second)) + dt
		n := float64(w.inFlight)
		if w.known() { // an overload that has just begun must not become the usual
			n = min(n, 1.5*w.usual+2+math.Sqrt(w.usual))
		}
		w.usual += (n - w.usual) * dt / (w.calmFor + 1)
	}
	if float64(now-w.epochAt) > longAfter(w.recent) {
		w.inFlight -= w.old
		w.epoch, w.epochAt = w.epoch+1, now
		w.young, w.old = 0, w.young
	}
}

// longAfter returns the time after which work of some latency is no longer waited for.
func longAfter(latency float64) float64 { return max(float64(10*time.Second), 8*latency) }

func (w *watch) enter(s *Slot) {
	s.epoch = w.epoch
	s.isSample = !w.known() || float64(w.inFlight) <= swell*w.usual+slack
	w.latest = s.number
	w.inFlight++
	w.young++
	w.window.arrivals++
	w.expected += w.mean / (w.baseline + 1)
}

func (w *watch) leave(s *Slot) {
	switch w.epoch - s.epoch {
	case 0:
		w.young--
	case 1:
		w.old--
	}
	w.inFlight = w.young + w.old
}

// observe hears how long a request took.
func (w *watch) observe(s *Slot, latency float64, end End) {
	latency = max(latency-float64(s.Yielded), 1)
	w.starved = s.Yielded > pause && float64(s.Yielded) > 2*latency
	if end == Failed { // so that a queue which grows too slowly to notice shows at last
		w.expected = max(w.expected-w.mean/(w.baseline+1), 0)
	}
	if w.state == calm {
		if s.isSample {
			w.learn(tally{1, latency, latency * latency})
		}
		return
	}
	if w.state == scouting && w.scouts.note(s) {
		w.scouted.add(latency)
	}
	v := &w.window
	v.ended.add(latency)
	switch {
	case end == Failed:
		v.failed.add(latency)
		return
	case latency < w.band/16:
		v.hits++
	case latency < w.band:
		v.inBand.add(latency)
	}
	if latency < 2*w.baseline {
		v.prompt += latency
	}
}

// learn moves the baseline, which remembers about a hundred turns of the usual slots.
func (w *watch) learn(t tally) {
	if t.n == 0 {
		return
	}
	w.samples += t.n
	part := min(t.n/min(w.samples, 100*max(w.usual, 1)), 1)
	squares := w.baseline * w.mean
	squares += (t.squares/t.n - squares) * part
	w.mean += (t.mean() - w.mean) * part
	w.baseline = squares / w.mean
}

// trusted reports whether the baseline rests on enough requests, and on those that held
// the slots. The first to end are the quick ones.
func (w *watch) trusted() bool { return w.samples*w.mean > max(4*w.baseline, w.usual*w.calmFor/2) }

// known reports whether the usual load can be trusted too.
func (w *watch) known() bool { return w.trusted() && w.calmFor > 8*w.baseline }

// swollen allows for chance, which is the square root of a Poisson count.
func (w *watch) swollen(slack float64) bool {
	n := float64(w.inFlight) - swell*w.expected - slack
	return n > 0 && n*n > w.expected
}

func (w *watch) newWindow(now int64) { w.window = window{from: now, inFlight: float64(w.inFlight)} }

type verdict uint8

const (
	fine   verdict = iota
	surged         // it got slower as its traffic rose
	queues         // it gets slower and slower, waits for a processor, or its clients give up
)

// judge is called at each arrival. If the pool is full, the backlog has no room to grow.
func (w *watch) judge(poolIsFull bool, now int64) verdict {
	n, v := float64(w.inFlight), &w.window
	elapsed := float64(now - v.from)
	switch {
	case w.state == calm && w.swollen(slack):
		w.state, w.band = scouting, 0
		w.crowded = isFarOver(w.expected, w.usual)
		w.scouts, w.scouted = cohort{since: now, last: w.latest, size: w.inFlight}, tally{}
		w.newWindow(now)
	case n <= 1.25*w.expected+2:
		w.state = calm
	case w.state == calm:
	case elapsed < float64(pause) && w.known():
	case w.starved && w.swollen(slack), w.isFailing(elapsed):
		return queues
	case w.isSurging(elapsed):
		return surged
	case w.state == comparing:
		return w.compare(poolIsFull, now)
	case w.scouts.hasEnded(mostScouts):
		w.state, w.mark = comparing, max(n, float64(w.scouts.size))
		w.band = 2 * max(w.scouted.long(), elapsed, w.baseline)
		w.newWindow(now)
	}
	return fine
}

// worksAsBefore reports whether the usual work is still prompt. Then what has piled up
// is other work on the same path, and not in its way.
func (w *watch) worksAsBefore(elapsed float64) bool {
	return w.known() && (w.window.prompt/elapsed > 0.4*min(w.usual, w.expected) || elapsed < 2*w.baseline)
}

func (w *watch) isFailing(elapsed float64) bool {
	v := &w.window
	mostly := v.failed.sum > max(v.ended.sum/2, 3*v.ended.long()) && (w.known() || v.failed.n > v.ended.n/5)
	return mostly && w.swollen(slack) && !w.worksAsBefore(elapsed)
}

// isSurging also finds clients that start together and each wait for their answer. They
// come no faster than they are served after that, so their queue stays, and never grows.
func (w *watch) isSurging(elapsed float64) bool {
	stays := w.crowded && elapsed > 2*w.baseline
	isFresh := w.state == scouting || w.window.from-w.scouts.since < int64(w.band) // nothing slower has been learnt since
	return isFresh && w.known() && w.swollen(slack) && (stays || isFarOver(w.window.arrivals, w.usual/w.mean*elapsed))
}

// isFarOver reports whether a count is a surge, and more than chance.
func isFarOver(n, usual float64) bool { return n > surge*usual+2*math.Sqrt(usual)+4 }

func (w *watch) compare(poolIsFull bool, now int64) verdict {
	n, v := float64(w.inFlight), &w.window
	elapsed, arrivals := float64(now-v.from), v.arrivals-v.hits
	if elapsed < w.band*max(0.2, evidence/2/w.mark) || arrivals < evidence {
		return fine
	}
	grown := poolIsFull || n > growth*w.mark+math.Sqrt(w.mark)
	fewSlots := v.inBand.sum/elapsed < dry*min(w.mark, n)
	fewRequests := poolIsFull || v.inBand.n < 0.3*arrivals
	mayBeFailing := v.failed.sum > v.ended.sum/4 && elapsed < longAfter(w.band)
	switch {
	case grown && v.inBand.n > 0 && v.ended.long() < 0.55*w.band:
		// Nothing slower has ended. If that lasts, the scouts were cache hits.
		if elapsed > w.band {
			w.state = calm
		}
	case grown && fewSlots && fewRequests && w.swollen(slack) && !w.worksAsBefore(elapsed):
		return queues
	case elapsed > max(w.band, v.ended.long()) && !mayBeFailing:
		if !poolIsFull && n <= v.inFlight+math.Sqrt(n)/2 {
			w.learn(v.ended) // it keeps up
		}
		w.newWindow(now)
	}
	return fine
}
