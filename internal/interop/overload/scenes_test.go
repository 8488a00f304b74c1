package overload

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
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

var (
	one       = servers[:1]
	fiveHeavy = testload.Networks(12, 5)
)

var rows = []row{
	{"crowd: goodput, p99", servers, nil, crowdOf(testload.Even)},
	{"crowd, tenth minute: goodput, p99", []testload.Scene{{Workers: 8, S: 100 * ms, Patience: 10}}, nil, tenMinutes},
	{"crowd, heavy tail: goodput, p99", one, nil, crowdOf(testload.HeavyTail)},
	{"five heavy clients: light served, p99", servers, nil, lightBeside(fiveHeavy, 0)},
	{"heavy clients rotate: light served, p99", one, nil, lightBeside(testload.OneSite, 0)},
	{"heavy clients retry: light served, p99", one, nil, lightBeside(fiveHeavy, 2)},
	{"slowdown: goodput; served once healed", servers, nil, slowdown(testload.Even)},
	{"slowdown, heavy tail: goodput; served once healed", one, nil, slowdown(testload.HeavyTail)},
	{"priority: high served; critical served", servers, important, importantWork},
}

func (r row) play(t *testing.T, s testload.Scene, c contender) (result string) {
	synctest.Test(t, func(*testing.T) {
		read := r.prepare(&s)
		s.Run(c.make(r.routes), *seed)
		result = read()
	})
	return result
}

func playing() []contender {
	return slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool { return *only != "" && *only != c.name })
}

// printHeading begins a table that has some columns, and then one for each contender.
func printHeading(columns ...string) {
	for _, c := range playing() {
		columns = append(columns, c.name)
	}
	fmt.Printf("| %s |\n|%s\n", strings.Join(columns, " | "), strings.Repeat("---|", len(columns)))
}

// TestTable prints the scenes of worker pools. Unless a row says otherwise, the server has
// 8 workers, the mean service time S is 20 ms, and a request takes from 0.5 to 1.5 S.
// Arrivals are Poisson, at ten times the capacity from the first request, and clients give
// up after a second. A p99, and the share of some clients' requests that was served, leave
// out the first tenth of a scene.
//
// The heavy tail is log-normal, with a standard deviation of 2 S. The tenth minute has an S
// of 100 ms. In a slowdown, a server at 0.6 of its capacity becomes five times slower for a
// minute, and counts as healed 3 s later.
func TestTable(t *testing.T) {
	if !*table {
		t.Skip("it takes minutes; run make overload")
	}
	printHeading("scene", "workers, S")
	for _, r := range rows {
		for _, s := range r.servers {
			t.Run(fmt.Sprintf("%d workers/%s", s.Workers, r.name), func(t *testing.T) {
				line := fmt.Sprintf("| %s | %d, %v |", r.name, s.Workers, s.S)
				for _, c := range playing() {
					line += " " + r.play(t, s, c) + " |"
				}
				fmt.Println(line)
			})
		}
	}
}
