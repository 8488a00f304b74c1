package testload

import (
	"math"
	"math/rand/v2"
	"slices"
)

// A Player plays calls, as [Play] does with a fresh guard.
type Player func(calls []*Call, seed uint64)

// A Result is how some calls fared. It is NaN where there were none.
type Result struct {
	Served float64 // the part that was answered in time
	Waited float64 // the part that the guard held up before it let them in
}

func resultOf(calls []*Call, s Span) Result {
	var sent, served, waited float64
	for _, c := range calls {
		if !s.has(c.Sent) {
			continue
		}
		sent++
		if c.Answered > 0 {
			served++
		}
		if c.Admitted > c.Sent {
			waited++
		}
	}
	return Result{served / sent, waited / sent}
}

// Healthy plays the application's usual traffic from a cold start, with a surprise.
func (a *App) Healthy(play Player) Result {
	r := rand.New(rand.NewPCG(a.seed, 1))
	whole, surprised := Span{0, 2*a.settling() + a.counted()/2}, pick(r, a.endpoints...)
	var counted, others []*Call
	for _, e := range a.endpoints {
		calls := a.traffic(r, e, e.rate, whole)
		if e == surprised {
			calls, others = a.surprise.apply(a, r, e, calls, Span{2 * a.settling(), whole.To})
		}
		counted = append(counted, calls...)
	}
	play(slices.Concat(counted, others), a.seed)
	return resultOf(counted, Span{0, math.MaxInt64})
}

// A Score is how an application fared in part of an overload.
type Score struct {
	Bystanders Result  // endpoints that share nothing with it
	Light      Result  // those on an overloaded back end that ask for little of it
	Goodput    float64 // the mean of the overloaded back ends
}

// Overloaded plays the application's overload. It scores the first 10 s, or ten service
// times if that is longer, apart from the rest.
func (a *App) Overloaded(play Player) (first, rest Score) {
	r := rand.New(rand.NewPCG(a.seed, 2))
	begins, overloaded := 2*a.settling(), a.backends
	if a.born {
		begins = 0
	}
	if a.flooded != nil {
		overloaded = a.backends[:1]
	}
	settled := begins + a.settling()
	ends := settled + a.counted()
	var all, bystanders, light []*Call
	for _, e := range a.endpoints {
		// Traffic goes on a little, so that the end of the span is like the rest.
		calls := append(a.traffic(r, e, e.rate, Span{0, begins}), a.traffic(r, e, a.overloadRate(e), Span{begins, ends + 3*a.slowest})...)
		all = append(all, calls...)
		if !slices.Contains(overloaded, e.backend) {
			bystanders = append(bystanders, calls...)
		} else if a.isLight(e) {
			light = append(light, calls...)
		}
	}
	play(all, a.seed)
	score := func(s Span) Score {
		score := Score{Bystanders: resultOf(bystanders, s), Light: resultOf(light, s)}
		for _, b := range overloaded {
			score.Goodput += goodput(all, b, s) / float64(len(overloaded))
		}
		return score
	}
	return score(Span{begins, settled}), score(Span{settled, ends})
}

// isLight reports whether e asks for under half of an even share of its back end.
func (a *App) isLight(e *appEndpoint) bool {
	return e.slots(a.overloadRate(e)) < float64(e.backend.Workers)/float64(len(a.on(e.backend)))/2
}

// A Survey is the results of many applications.
type Survey struct {
	Healthy     []Result
	First, Rest []Score
}

// Add plays the application of a seed, healthy and then overloaded.
func (s *Survey) Add(seed uint64, play Player) {
	a := NewApp(seed)
	first, rest := a.Overloaded(play)
	s.Healthy, s.First, s.Rest = append(s.Healthy, a.Healthy(play)), append(s.First, first), append(s.Rest, rest)
}

// Mean returns the mean of the results, leaving out those of no calls.
func Mean(results []Result) (mean Result) {
	results = slices.DeleteFunc(slices.Clone(results), func(r Result) bool { return math.IsNaN(r.Served) })
	for _, r := range results {
		mean.Served += r.Served
		mean.Waited += r.Waited
	}
	return Result{mean.Served / float64(len(results)), mean.Waited / float64(len(results))}
}

// Summarise returns the means of some scores, and the tenth percentile of their goodput.
func Summarise(scores []Score) (mean Score, tenth float64) {
	var bystanders, light []Result
	var goodputs []float64
	for _, s := range scores {
		bystanders, light, goodputs = append(bystanders, s.Bystanders), append(light, s.Light), append(goodputs, s.Goodput)
		mean.Goodput += s.Goodput / float64(len(scores))
	}
	mean.Bystanders, mean.Light = Mean(bystanders), Mean(light)
	slices.Sort(goodputs)
	return mean, goodputs[len(goodputs)/10]
}
