package overload

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/testkit/testload"
	"github.com/weir/weir/keying"
)

var (
	table = flag.Bool("table", false, "play every scene, and print the table")
	only  = flag.String("only", "", "the one contender to play")
	seed  = flag.Uint64("seed", 1, "the seed of the traffic")
)

const ms = time.Millisecond

var (
	usual   = testload.Scene{Workers: 8, S: 20 * ms, Length: 1000, Patience: 50}
	servers = []testload.Scene{
		usual,
		{Workers: 2, S: ms, Length: 10000, Patience: 1000},
		{Workers: 2, S: 2000 * ms, Length: 1000, Patience: 30},
		{Workers: 50, S: 100 * ms, Length: 300, Patience: 30},
		{Workers: 500, S: 2000 * ms, Length: 120, Patience: 30},
	}
	crowd = testload.Networks(11, 5000)
)

// A row adds traffic to a server, and returns how to read the result.
type row struct {
	name    string
	servers []testload.Scene
	routes  []httpguard.Route
	prepare func(s *testload.Scene) (result func() string)
}

func times(s *testload.Scene, load float64) float64 { return load * float64(s.Workers) }

// settled is a flow's result after the first tenth of the scene.
func settled(s *testload.Scene, f *testload.Flow) (served, p99 float64) {
	return f.Served(s.Length/10, s.Length)
}

func percent(part float64) string { return fmt.Sprintf("%.1f%%", math.Floor(1000*part+1e-6)/10) }

func withP99(part, p99 float64) string {
	if math.IsNaN(p99) {
		return percent(part)
	}
	return fmt.Sprintf("%s, %.1f S", percent(part), p99)
}

func crowdOf(work testload.Work) func(*testload.Scene) func() string {
	return func(s *testload.Scene) func() string {
		f := s.Add(times(s, 10), crowd)
		f.Work = work
		return func() string {
			_, p99 := settled(s, f)
			return withP99(s.Goodput(0, s.Length), p99)
		}
	}
}

func shuffled(s *testload.Scene) func() string {
	s.Order = testload.Shuffled
	return crowdOf(testload.Even)(s)
}

func tenMinutes(s *testload.Scene) func() string {
	s.Length = float64(10 * time.Minute / s.S)
	f := s.Add(times(s, 10), crowd)
	return func() string {
		_, p99 := f.Served(0.9*s.Length, s.Length)
		return withP99(s.Goodput(0.9*s.Length, s.Length), p99)
	}
}

func lightBeside(heavy testload.Clients, retries int) func(*testload.Scene) func() string {
	return func(s *testload.Scene) func() string {
		light := s.Add(times(s, 0.4), testload.Networks(11, 40))
		s.Add(times(s, 9.6), heavy).Retries = retries
		return func() string { return withP99(settled(s, light)) }
	}
}

func slowdown(work testload.Work) func(*testload.Scene) func() string {
	return func(s *testload.Scene) func() string {
		const from = 100
		until := from + 3*max(s.Length, 300)
		healed := until + max(float64(3*time.Second/s.S), 30)
		s.Length = healed + 200
		f := s.Add(times(s, 0.6), crowd)
		f.Work = func(r *rand.Rand, at float64) float64 {
			if at > from && at < until {
				return 5 * work(r, at)
			}
			return work(r, at)
		}
		return func() string {
			served, _ := f.Served(healed, s.Length)
			return percent(s.Goodput(from, until)) + "; " + percent(served)
		}
	}
}

func tripling(perSecond float64) func(*testload.Scene) func() string {
	return func(s *testload.Scene) func() string {
		jump := s.Length / 2
		f := s.Add(0, crowd)
		f.Work = func(r *rand.Rand, _ float64) float64 { return (1 + 799*r.Float64()) * float64(ms) / float64(s.S) }
		f.Rate = func(at float64) float64 {
			if at < jump {
				return perSecond * s.S.Seconds()
			}
			return 3 * perSecond * s.S.Seconds()
		}
		return func() string {
			all, _ := f.Served(0, s.Length)
			across, _ := f.Served(jump, jump+5)
			return percent(all) + "; " + percent(across)
		}
	}
}

var important = []httpguard.Route{
	{Name: "high", Match: []string{"/high"}, Priority: keying.PriorityHigh},
	{Name: "critical", Match: []string{"/critical"}, Class: admission.Critical},
}

func importantWork(s *testload.Scene) func() string {
	s.Add(times(s, 10), crowd)
	high, critical := s.Add(times(s, 0.3), testload.Networks(12, 1)), s.Add(times(s, 0.2), testload.Networks(13, 1))
	high.Path, critical.Path = "/high", "/critical"
	return func() string {
		h, _ := settled(s, high)
		c, _ := settled(s, critical)
		return percent(h) + "; " + percent(c)
	}
}

// mixedRoutes sends a tenth of the requests to a route that is 41 times as slow.
func mixedRoutes(s *testload.Scene) func() string {
	fast, slow := s.Add(times(s, 9), crowd), s.Add(times(s, 1), crowd)
	fast.Work, slow.Work, slow.Path = fast.Work.Times(0.2), slow.Work.Times(8.2), "/slow"
	return func() string { return percent(s.Goodput(0, s.Length)) }
}

var ownLimit = []httpguard.Route{{Name: "slow", Match: []string{"/slow"}, Limits: []admission.Limit{
	{Name: "slow", By: admission.ByGlobal, Concurrency: budget.Auto},
}}}

// slowDependency overloads one route tenfold, beside one that is twenty times as
// fast, and whose own pool is half idle.
func slowDependency(s *testload.Scene) func() string {
	s.Add(times(s, 10), crowd).Path = "/slow"
	fast := s.Add(20, crowd)
	fast.Work, fast.Workers = fast.Work.Times(0.05), 2
	return func() string {
		served, _ := fast.Served(0, s.Length)
		return percent(s.Goodput(0, s.Length)) + "; " + percent(served)
	}
}

var (
	one          = servers[:1]
	noBottleneck = []testload.Scene{{S: 400 * ms, Length: 150, Patience: 2.5}}
	slowRoute    = []testload.Scene{{Workers: 8, S: 200 * ms, Length: 500, Patience: 10}}
	fiveHeavy    = testload.Networks(12, 5)
)

var rows = []row{
	{"crowd: goodput, p99", servers, nil, crowdOf(testload.Even)},
	{"crowd, tenth minute: goodput, p99", []testload.Scene{{Workers: 8, S: 100 * ms, Patience: 10}}, nil, tenMinutes},
	{"crowd, pool in random order: goodput, p99", servers[:4], nil, shuffled},
	{"crowd, exponential work: goodput, p99", one, nil, crowdOf(testload.Exponential)},
	{"crowd, heavy tail: goodput, p99", one, nil, crowdOf(testload.HeavyTail)},
	{"crowd, fast and slow routes: goodput", one, nil, mixedRoutes},
	{"five heavy clients: light served, p99", servers, nil, lightBeside(fiveHeavy, 0)},
	{"heavy clients rotate: light served, p99", one, nil, lightBeside(testload.OneSite, 0)},
	{"heavy clients retry: light served, p99", one, nil, lightBeside(fiveHeavy, 2)},
	{"slowdown: goodput; served once healed", servers, nil, slowdown(testload.Even)},
	{"slowdown, heavy tail: goodput; served once healed", one, nil, slowdown(testload.HeavyTail)},
	{"100/s triples: served; across the jump", noBottleneck, nil, tripling(100)},
	{"1000/s triples: served; across the jump", noBottleneck, nil, tripling(1000)},
	{"priority: high served; critical served", servers, important, importantWork},
	{"slow route, one limit: its goodput; fast served", slowRoute, nil, slowDependency},
	{"slow route, own limit: its goodput; fast served", slowRoute, ownLimit, slowDependency},
}

func (r row) play(t *testing.T, s testload.Scene, c contender) (result string) {
	synctest.Test(t, func(*testing.T) {
		read := r.prepare(&s)
		s.Run(c.make(r.routes), *seed)
		result = read()
	})
	return result
}

func TestTable(t *testing.T) {
	if !*table {
		t.Skip("it takes minutes; run make overload")
	}
	var playing []contender
	heading := "| scene | workers, S |"
	for _, c := range contenders {
		if *only == "" || *only == c.name {
			playing, heading = append(playing, c), heading+" "+c.name+" |"
		}
	}
	fmt.Println(heading + "\n|---|---|" + strings.Repeat("---|", len(playing)))
	for _, r := range rows {
		for _, s := range r.servers {
			t.Run(fmt.Sprintf("%d workers/%s", s.Workers, r.name), func(t *testing.T) {
				line := fmt.Sprintf("| %s | %d, %v |", r.name, s.Workers, s.S)
				for _, c := range playing {
					line += " " + r.play(t, s, c) + " |"
				}
				fmt.Println(line)
			})
		}
	}
}
