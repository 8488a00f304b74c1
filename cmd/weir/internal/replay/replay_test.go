package replay

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weir/weir/cmd/weir/internal/accesslog"
	"github.com/weir/weir/config"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// line returns the JSON line of a request that starts at a millisecond and
// takes some.
func line(start, takes int, client, request string, status int) string {
	end := start + takes
	return fmt.Sprintf(`{"msec":"%d.%03d","request_time":%.3f,"remote_addr":%q,"request":"%s HTTP/1.1","status":%d}`+"\n",
		1760104536+end/1000, end%1000, float64(takes)/1000, client, request, status)
}

func setup(tb testing.TB, section string) Setup {
	tb.Helper()
	f, err := config.Parse("p.yaml", []byte("version: 1\nhttp: {"+section+"}"))
	if err != nil {
		tb.Fatal(err)
	}
	return Setup{Config: f.HTTP}
}

func run(tb testing.TB, s Setup, lines ...string) *Report {
	tb.Helper()
	r, err := Run(s, accesslog.Log{Name: "log", Reader: strings.NewReader(strings.Join(lines, ""))})
	if err != nil {
		tb.Fatal(err)
	}
	return r
}

func wantRefused(t *testing.T, r *Report, requests, refused int64) {
	t.Helper()
	if r.Requests != requests || r.Refused != refused {
		t.Errorf("refused %d of %d, want %d of %d: %+v", r.Refused, r.Requests, refused, requests, r)
	}
}

const a, b = "192.0.2.1", "198.51.100.1"

func TestLimitsRunOnTheClockOfTheLog(t *testing.T) {
	var log []string
	for _, second := range []int{60, 0, 1, 59, 2, 61, 62, 86400} {
		log = append(log, line(1000*second, 0, a, "GET /", 200))
	}
	r := run(t, setup(t, "limits: [{name: w, by: address, window: 2/m}, {name: all, by: global, rate: 9/s}]"), append(log, line(0, 0, b, "GET /", 200))...)
	wantRefused(t, r, 9, 3)
	if r.Limits[0].Refused != 3 || r.Limits[1].Refused != 0 || r.Reasons["rate_limited"] != 3 {
		t.Errorf("got %+v, %v", r.Limits, r.Reasons)
	}
	if s := r.GuardWide; s.Clients != 2 || s.ClientsRefused != 1 || s.PerMinute != (Spread{1, 4, 4, 4}) || s.PerHour.Max != 7 {
		t.Errorf("got %+v", s)
	}
}

func TestDurationsReplayConcurrencyCaps(t *testing.T) {
	r := run(t, setup(t, "limits: [{name: c, by: address, concurrency: 2}]"),
		line(20, 10, a, "GET /", 200), line(500, 10, a, "GET /", 200), line(0, 500, a, "GET /", 200), line(10, 900, a, "GET /", 200))
	wantRefused(t, r, 4, 1)
	if r.Reasons["client_concurrency"] != 1 || r.GuardWide.Suggested.Concurrency != 3 {
		t.Errorf("got %+v", r)
	}
}

func TestLoggedStatusesSpendFailureBudgets(t *testing.T) {
	var log []string
	for i, status := range []int{200, 200, 200, 401, 0, 401, 200} {
		log = append(log, line(100*i, 50, a, "POST //login", status), line(100*i, 0, a, "GET /login", 401))
	}
	r := run(t, setup(t, `routes: [{name: login, match: [POST /login], limits: [{name: f, by: address, window: 2/m, charge: failure}]}]`), log...)
	wantRefused(t, r, 14, 1)
	if login, other := r.Routes[0], r.Routes[1]; login.Requests != 7 || login.Refused != 1 || other.Name != "" || other.Requests != 7 {
		t.Errorf("got %+v", r.Routes)
	}
}

func TestProbesOverBudgetAreAnsweredFromTheCache(t *testing.T) {
	r := run(t, setup(t, `routes: [{preset: health, match: [GET /healthz]}]`), strings.Repeat(line(0, 50, a, "GET /healthz", 200), 50))
	wantRefused(t, r, 50, 0)
	if r.Cached != 30 {
		t.Errorf("%d were cached, want 30", r.Cached)
	}
}

type everybodyIn string

func (c everybodyIn) Country(netip.Addr) (string, bool) { return string(c), true }

func TestWhatNeedsCodeIsLeftOutAndNamed(t *testing.T) {
	s := setup(t, `mode: shadow, countries: {deny: [AQ]}, routes: [{name: bound}], limits: [
		{name: fleet, by: address, window: 1/m, scope: shared, outage: closed}, {name: tenants, by: identity.tenant, window: 1/m}]`)
	log := strings.Repeat(line(0, 0, a, "GET /", 200), 3)
	r := run(t, s, log)
	wantRefused(t, r, 3, 2)
	notes := strings.Join(r.Notes, "\n")
	for _, want := range []string{"shadow mode: the policy", "identities: tenants", "all the logs: fleet", "no match: bound", "the country rules"} {
		if !strings.Contains(notes, want) {
			t.Errorf("%q is not in:\n%s", want, notes)
		}
	}
	if r.Limits[0].LeftOut || !r.Limits[1].LeftOut {
		t.Errorf("got %+v", r.Limits)
	}
	s.Geo = everybodyIn("AQ")
	wantRefused(t, run(t, s, log), 3, 3)
}

func TestEachSuggestionIsTheLeastThatSparesAllButOneClientInAThousand(t *testing.T) {
	if testing.Short() {
		t.Skip("needs many clients")
	}
	random := rand.New(rand.NewPCG(1, 2))
	var log []string
	for client := range 2000 {
		start := random.IntN(600_000)
		for range 1 + int(random.ExpFloat64()*5) {
			start += random.IntN(700)
			log = append(log, line(start, 1+random.IntN(900), fmt.Sprintf("2001:db8:%x::%x", client, random.IntN(99)), "GET /", 200))
		}
	}
	s := run(t, setup(t, ""), log...).GuardWide.Suggested
	for terms, n := range map[string]int{
		"window: %d/m": s.Window.Count, "rate: " + s.Rate.String() + ", burst: %d": int(s.Burst), "concurrency: %d": int(s.Concurrency),
	} {
		hit := func(n int) int64 {
			return run(t, setup(t, fmt.Sprintf("limits: [{name: l, by: address, "+terms+"}]", n)), log...).GuardWide.ClientsRefused
		}
		if with, below := hit(n), hit(n-1); with > 2 || below <= 2 {
			t.Errorf(terms+" refuses %d clients of 2000, and one less refuses %d", n, with, below)
		}
	}
}

func TestTheCensusIsBoundedAndStillFindsTheBusiestClient(t *testing.T) {
	if testing.Short() {
		t.Skip("needs many clients")
	}
	const clients = 3 * maxSampled
	var c census
	many, few := &route{clients: c.add(), requests: 1 << 30}, &route{clients: c.add(), requests: 1 << 30}
	start := time.Unix(1760104536, 0)
	for i := range clients {
		addr, at := netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), start.Add(time.Duration(i)*time.Millisecond)
		c.note(many.clients, addr, at, 0, false)
		if i%10_000 == 0 {
			c.note(few.clients, addr, at, 0, false)
		}
		if i >= clients-10_000 && i%10 == 0 {
			c.note(many.clients, netip.MustParseAddr(a), at, 0, false)
		}
	}
	m, f := many.summary(), few.summary()
	if c.size > maxSampled || !m.Sampled || m.Clients < clients*98/100 || m.Clients > clients*102/100 || m.PerMinute.P999 != 1 || m.PerMinute.Max < 990 {
		t.Errorf("kept %d; got %+v", c.size, m)
	}
	if f.Sampled || f.Clients != 40 {
		t.Errorf("a small route was sampled: %+v", f)
	}
}

func TestTheReportNamesNoClient(t *testing.T) {
	r := run(t, setup(t, "deny: [192.0.2.0/24]"), line(0, 5, a, "GET /secret", 200), line(0, 5, a, "GET %zz", 400))
	var text strings.Builder
	if err := r.Print(&text); err != nil {
		t.Fatal(err)
	}
	if err := json.NewEncoder(&text).Encode(r); err != nil {
		t.Fatal(err)
	}
	if wantRefused(t, r, 1, 1); r.NotRequests != 1 || strings.Contains(text.String(), "192.0") || strings.Contains(text.String(), "secret") {
		t.Errorf("got:\n%s", &text)
	}
}

// BenchmarkReplay shows that ten times the lines take ten times as long, in the
// same memory. One line in two is from a client that is never seen again.
func BenchmarkReplay(b *testing.B) {
	for _, lines := range []int{400_000, 4_000_000} {
		b.Run(fmt.Sprint("lines=", lines), func(b *testing.B) {
			var peak uint64
			for b.Loop() {
				log, w := io.Pipe()
				go func() {
					peak = max(peak, generate(w, lines))
					w.Close()
				}()
				if r, err := Run(setup(b, ""), accesslog.Log{Reader: log}); err != nil || r.Requests != int64(lines) {
					b.Fatal(r, err)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*lines), "ns/line")
			b.ReportMetric(float64(peak)/(1<<20), "peak-live-MiB")
		})
	}
}

// generate writes a combined log, and returns the largest live heap that it saw.
func generate(out io.Writer, lines int) (peak uint64) {
	random, w := rand.New(rand.NewPCG(1, 2)), bufio.NewWriter(out)
	defer w.Flush()
	for i := range lines {
		client := random.Uint32() >> (i % 2 * 20)
		at := time.Unix(1760104536+int64(i/500+random.IntN(5)), 0).UTC()
		fmt.Fprintf(w, "%d.%d.%d.%d - - [%s] \"GET /items/%d HTTP/1.1\" 200 512 \"-\" \"Mozilla/5.0\"\n",
			11+client>>26, byte(client>>16), byte(client>>8), byte(client), at.Format("02/Jan/2006:15:04:05 -0700"), i)
		if i%50_000 == 49_999 {
			var m runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&m)
			peak = max(peak, m.HeapAlloc)
		}
	}
	return peak
}

func TestCaddysWholeNumbersNeedAUnit(t *testing.T) {
	var log []string
	for second := range 30 {
		log = append(log, fmt.Sprintf(`{"ts":%d.25,"request":{"remote_ip":%q,"method":"GET","uri":"/"},"duration":20,"status":200}`+"\n", 1760104536+second, a))
	}
	s := setup(t, "limits: [{name: cap, by: address, concurrency: 2}]")
	r := run(t, s, log...)
	wantRefused(t, r, 30, 0)
	if notes := strings.Join(r.Notes, ""); !strings.Contains(notes, "--field duration=duration:UNIT") || strings.Contains(notes, "nginx") {
		t.Errorf("got %q", r.Notes)
	}
	if err := s.Fields.Set("duration=duration:s"); err != nil {
		t.Fatal(err)
	}
	wantRefused(t, run(t, s, log...), 30, 26)
}
