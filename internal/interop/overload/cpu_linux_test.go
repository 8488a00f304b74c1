package overload

import (
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/testkit/testprog"
)

// The test binary is also the server, so that it has a scheduler and a heap of its own.
func TestMain(m *testing.M) {
	if addr := os.Getenv("OVERLOAD_ADDR"); addr != "" {
		time.AfterFunc(5*time.Minute, func() { os.Exit(1) })
		server := cpuBoundServer
		if os.Getenv("OVERLOAD_MEMORY") != "" {
			server = memoryBoundServer
		}
		log.Fatal(http.ListenAndServe(addr, server()))
	}
	os.Exit(m.Run())
}

const fixedCap = "concurrency-2"

func cpuBoundServer() http.Handler {
	block := make([]byte, 4096)
	app := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		for range 2000 {
			sha256.Sum256(block)
		}
	})
	guarded := capped(2, nil)(app)
	for _, c := range contenders {
		if c.name == os.Getenv("OVERLOAD_GUARD") {
			guarded = c.make(nil)(app)
		}
	}
	mux := http.NewServeMux()
	mux.Handle("/guarded", guarded)
	mux.Handle("/bare", app)
	mux.HandleFunc("/cpu", func(w http.ResponseWriter, _ *http.Request) {
		var used syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used)
		fmt.Fprint(w, used.Utime.Nano()+used.Stime.Nano())
	})
	return mux
}

type remote struct {
	url    string
	client *http.Client
}

func startServer(b *testing.B, guard string, procs int) remote {
	addr := testprog.FreeAddr(b)
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), "OVERLOAD_ADDR="+addr, "OVERLOAD_GUARD="+guard, fmt.Sprint("GOMAXPROCS=", procs))
	testprog.Start(b, cmd, addr)
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 4096}}
	b.Cleanup(client.CloseIdleConnections)
	return remote{"http://" + addr, client}
}

func (s remote) get(path string, patience time.Duration) (body string, ok bool) {
	client := *s.client
	client.Timeout = patience
	resp, err := client.Get(s.url + path)
	if err != nil {
		return "", false
	}
	defer resp.Body.Close()
	read, err := io.ReadAll(resp.Body)
	return string(read), err == nil && resp.StatusCode == http.StatusOK
}

func (s remote) cpuTime() time.Duration {
	body, _ := s.get("/cpu", time.Minute)
	return time.Duration(must(strconv.ParseInt(body, 10, 64)))
}

// calibrate keeps the unguarded handler just busy, and returns its answers a
// second and the CPU time of each.
func (s remote) calibrate(procs int) (capacity float64, service time.Duration) {
	const each = 150
	before, began := s.cpuTime(), time.Now()
	var wg sync.WaitGroup
	for range 2 * procs {
		wg.Go(func() {
			for range each {
				s.get("/bare", time.Minute)
			}
		})
	}
	wg.Wait()
	n := 2 * procs * each
	return float64(n) / time.Since(began).Seconds(), (s.cpuTime() - before) / time.Duration(n)
}

// offer sends Poisson traffic. It returns how many requests were answered in time,
// and the sorted latencies of those that were sent in the second half.
func (s remote) offer(perSecond float64, length time.Duration) (answered int, latencies []time.Duration) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	random, began := rand.New(rand.NewPCG(*seed, 1)), time.Now()
	for at := time.Duration(0); at < length; at += time.Duration(random.ExpFloat64() / perSecond * 1e9) {
		due, late := began.Add(at), at >= length/2
		time.Sleep(time.Until(due))
		wg.Go(func() {
			if _, ok := s.get("/guarded", time.Second); ok {
				mu.Lock()
				defer mu.Unlock()
				if answered++; late {
					latencies = append(latencies, time.Since(due))
				}
			}
		})
	}
	wg.Wait()
	slices.Sort(latencies)
	return answered, latencies
}

// BenchmarkCPUBound offers five times its capacity to a server that hashes for
// some milliseconds: cold, from its first request, or warm, after light traffic.
// The client shares the machine, and on two cores takes some of the server's time.
// The light traffic lasts two seconds and the overload twelve. The p99 is of the last six.
func BenchmarkCPUBound(b *testing.B) {
	for _, procs := range []int{1, 2} {
		for _, guard := range []string{"weir", fixedCap, "no guard", "failsafe-go", "Vegas", "Gradient2"} {
			b.Run(fmt.Sprintf("procs=%d/%s/warm", procs, guard), func(b *testing.B) { overloadCPU(b, guard, procs, true) })
		}
		b.Run(fmt.Sprintf("procs=%d/weir/cold", procs), func(b *testing.B) { overloadCPU(b, "weir", procs, false) })
	}
}

func overloadCPU(b *testing.B, guard string, procs int, warm bool) {
	const length = 12 * time.Second
	s := startServer(b, guard, procs)
	capacity, service := s.calibrate(procs)
	if warm {
		s.offer(0.3*capacity, 2*time.Second)
	}
	before := s.cpuTime()
	answered, latencies := s.offer(5*capacity, length)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(capacity, "capacity/s")
	b.ReportMetric(service.Seconds()*1000, "S-ms")
	b.ReportMetric(100*float64(answered)/length.Seconds()/capacity, "%-goodput")
	b.ReportMetric(100*float64(len(latencies))/(length/2).Seconds()/capacity, "%-in-second-half")
	if n := len(latencies); n > 0 {
		// Unlike goodput, this does not depend on what else the machine is doing.
		b.ReportMetric(100*float64(answered)*float64(service)/float64(s.cpuTime()-before), "%-of-CPU-useful")
		b.ReportMetric(float64(latencies[n*99/100])/float64(service), "p99-S")
	}
}
