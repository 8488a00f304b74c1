package real

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"
)

var timeline = flag.Bool("timeline", false, "print what became of the requests of every five seconds")

// A scene is healthy at first, and then overloaded until it ends.
type scene struct {
	healthy, overloaded time.Duration
	settling            time.Duration // the start of the overload, which is reported apart
	patience            time.Duration // after which a client hangs up
}

// sceneFor suits a scene to the service time of its slowest endpoint.
func sceneFor(service time.Duration) scene {
	settling := max(10*time.Second, 10*service)
	return scene{healthy: settling, overloaded: 4 * settling, settling: settling, patience: max(3*time.Second, 10*service)}
}

// A flow is the Poisson arrivals at one endpoint.
type flow struct {
	name          string
	path          string  // with a %d for an id
	ids           int     // how many there are
	usual, during float64 // requests a second, before the overload and in it
	capacity      float64 // answers a second, if this is the flow that overloads the server

	mu       sync.Mutex
	requests []request
}

// A request has times from the start of its scene.
type request struct {
	sent, ended time.Duration
	status      int // 0 unless the whole answer came in time
}

// run sends the flows to the server at url, and reports what became of them.
func (s scene) run(b *testing.B, url string, flows ...*flow) {
	clients, began := s.clients(b), time.Now()
	var running sync.WaitGroup
	for i, f := range flows {
		running.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			for at := time.Duration(0); at < s.healthy+s.overloaded; {
				time.Sleep(time.Until(began.Add(at)))
				client, target := clients[random.IntN(len(clients))], url+fmt.Sprintf(f.path, random.IntN(f.ids))
				running.Go(func() { f.send(client, target, began) })
				rate := f.usual
				if at >= s.healthy {
					rate = f.during
				}
				at += time.Duration(random.ExpFloat64() / rate * float64(time.Second))
			}
		})
	}
	running.Wait()
	b.ReportMetric(0, "ns/op")
	for _, f := range flows {
		s.report(b, f)
	}
}

// clients connect from 50 loopback networks, so that no limit by address has a
// part in the result.
func (s scene) clients(b *testing.B) []*http.Client {
	spare, err := net.Listen("tcp", "127.1.0.1:0")
	if err != nil {
		b.Skipf("this system has only one loopback address: %v", err)
	}
	spare.Close()
	clients := make([]*http.Client, 50)
	for i := range clients {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, byte(i+1), 0, 1)}}
		clients[i] = &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext, MaxIdleConnsPerHost: 64}, Timeout: s.patience}
		b.Cleanup(clients[i].CloseIdleConnections)
	}
	return clients
}

func (f *flow) send(client *http.Client, url string, began time.Time) {
	r := request{sent: time.Since(began)}
	if resp, err := client.Get(url); err == nil {
		if _, err := io.Copy(io.Discard, resp.Body); err == nil {
			r.status = resp.StatusCode
		}
		resp.Body.Close()
	}
	r.ended = time.Since(began)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requests = append(f.requests, r)
}

// A tally is of one flow between two times.
type tally struct {
	sent, refused int
	served        []time.Duration // the latencies of those sent, in order
	perSecond     float64         // the answers that came, whenever they were asked for
}

func (f *flow) between(from, to time.Duration) (t tally) {
	for _, r := range f.requests {
		if r.status == http.StatusOK && r.ended >= from && r.ended < to {
			t.perSecond += 1 / (to - from).Seconds()
		}
		if r.sent < from || r.sent >= to {
			continue
		}
		t.sent++
		switch r.status {
		case http.StatusOK:
			t.served = append(t.served, r.ended-r.sent)
		case http.StatusServiceUnavailable:
			t.refused++
		}
	}
	slices.Sort(t.served)
	return t
}

func (t tally) percentServed() float64 { return 100 * float64(len(t.served)) / float64(t.sent) }

// p99 is in milliseconds, and is 0 if nothing was served.
func (t tally) p99() float64 {
	if len(t.served) == 0 {
		return 0
	}
	return t.served[len(t.served)*99/100].Seconds() * 1000
}

func (s scene) report(b *testing.B, f *flow) {
	counted, end := s.healthy+s.settling, s.healthy+s.overloaded
	settled := f.between(counted, end)
	if f.capacity > 0 {
		b.ReportMetric(f.capacity, f.name+"-capacity/s")
		b.ReportMetric(f.between(0, s.healthy).percentServed(), f.name+"-healthy-%")
		b.ReportMetric(f.between(s.healthy, counted).perSecond, f.name+"-at-first/s")
		b.ReportMetric(settled.perSecond, f.name+"/s")
	} else {
		b.ReportMetric(f.between(s.healthy, counted).percentServed(), f.name+"-at-first-%")
		b.ReportMetric(settled.percentServed(), f.name+"-%")
	}
	b.ReportMetric(settled.p99(), f.name+"-p99-ms")

	const step = 5 * time.Second
	for at := time.Duration(0); *timeline && at < end; at += step {
		t := f.between(at, at+step)
		fmt.Printf("%s %s at %v: %d sent, %d served, %d refused, p99 %.0f ms\n", b.Name(), f.name, at, t.sent, len(t.served), t.refused, t.p99())
	}
}
