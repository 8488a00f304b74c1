package proxy

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

const plainGET = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"

// statusOn returns the status of the next response, or 0 if the connection is closed.
func statusOn(conn net.Conn) int {
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0
	}
	return resp.StatusCode
}

func TestOneAddressCannotTakeTheDescriptors(t *testing.T) {
	clientAt(t, "127.0.0.2")
	for name, text := range map[string]string{
		"silent": "", "idle": plainGET, "slow headers": "GET / HTTP/1.1\r\nHo",
		"slow requests": "GET /slow HTTP/1.1\r\nHost: a\r\n\r\n", "stalled uploads": "PUT /slow HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			done, _ := gate(t)
			s := before(t, func(_ http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/slow" {
					<-done
				}
			})
			s.Resources.Descriptors = 256
			p := start(t, s)
			for range 300 {
				p.dial(t, "127.0.0.2", text)
			}
			for i := range 80 { // in the same network, and each keeps its connection
				if got := statusOn(p.dial(t, fmt.Sprint("127.0.0.", 10+i), plainGET)); got != 200 {
					t.Fatalf("client %d got %d", i, got)
				}
			}
			p.room.mu.Lock()
			defer p.room.mu.Unlock()
			if held := len(p.room.holds); held > 256-32-2*p.room.spare || p.crowded.Load() == 0 {
				t.Errorf("%d descriptors are held, and %d were crowded out", held, p.crowded.Load())
			}
		})
	}
}

func TestUnfinishedHeadersOfOneAddressGetASmallShare(t *testing.T) {
	clientAt(t, "127.0.0.2")
	var header strings.Builder
	header.WriteString("GET / HTTP/1.1\r\nHost: a\r\n")
	for i := 0; header.Len() < 60<<10; i++ {
		fmt.Fprintf(&header, "%x:\r\n", i)
	}
	s := before(t, hello)
	s.Resources.Memory = 256 << 20
	p := start(t, s)
	for range 100 {
		p.dial(t, "127.0.0.2", header.String())
	}
	eventually(t, "nearly all are closed", func() bool { return p.crowded.Load() >= 98 })
	if used, _ := p.room.usage(); used > 4<<20 {
		t.Errorf("the address holds %d bytes", used)
	}
	if status, _ := p.ask(t, "GET /", "Cookie: "+strings.Repeat("a", 60<<10)); status != 200 {
		t.Errorf("another's long header: got %d", status)
	}
	if got := statusOn(p.dial(t, "127.0.0.3", header.String()+"\r\n")); got != 431 {
		t.Errorf("thousands of fields: got %d", got)
	}
}

func TestTheRoomKeepsItsBooksAndSparesTheLight(t *testing.T) {
	r := newRoom(Settings{Resources: Resources{Descriptors: 1024, Memory: 256 << 20}}.ceiling(), func() {})
	random := rand.New(rand.NewPCG(1, 2))
	var all []*hold
	for i := range 20_000 {
		// A crowd of addresses in one /48, and a few other heavy ones.
		from, isLight := netip.MustParseAddr(fmt.Sprintf("2001:db8:1:%x::1", i)), i%200 == 0
		if isLight {
			from = netip.AddrFrom4([4]byte{10, 1, byte(i / 200), 1})
		} else if i%2 == 0 {
			from = netip.AddrFrom4([4]byte{10, 0, byte(i % 8), 1})
		}
		h := &hold{use: []use{opening, working}[random.IntN(2)], cost: r.conn}
		h.end = func() {
			r.turn(h, idle)
			if isLight {
				t.Errorf("%v was displaced", from)
			}
		}
		if stays := r.enter(h, from); isLight && !stays {
			t.Fatalf("%v was refused", from)
		}
		if h.use == opening && !isLight {
			r.receive(h, random.IntN(20_000))
			if random.IntN(2) == 0 {
				r.turn(h, use(random.IntN(3)))
			}
		}
		if all = append(all, h); r.used > r.size || r.conns > r.mostConns {
			t.Fatalf("%d bytes and %d connections, in %+v", r.used, r.conns, r.ceiling)
		}
	}
	for _, h := range all {
		r.leave(h)
	}
	if r.used+r.unfreed != 0 || r.conns != 0 || len(r.holds)+len(r.loads) != 0 || r.nobody != (load{}) {
		t.Errorf("left behind: %d bytes, %d connections, %d holds, %d loads", r.used, r.conns, len(r.holds), len(r.loads))
	}
}

func TestLongHeadersWaitUntilTheDisplacedHaveLetGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRoom(Settings{Resources: Resources{Memory: 64 << 20}}.ceiling(), func() {})
		var displaced []*hold
		var read atomic.Int32
		go func() {
			for i := range byte(50) {
				h := &hold{cost: r.conn}
				h.end = func() { displaced = append(displaced, h) }
				r.enter(h, netip.AddrFrom4([4]byte{10, 0, i, 1}))
				for range 15 {
					r.receive(h, 4<<10)
				}
				read.Add(1)
			}
		}()
		for synctest.Wait(); read.Load() < 50; synctest.Wait() {
			if r.used+r.unfreed > r.size+2*r.headerShare {
				t.Errorf("%d bytes are held, and %d more not freed", r.used, r.unfreed)
			}
			r.turn(displaced[0], idle)
			synctest.Wait()
			displaced = displaced[1:]
		}
		if r.unfreed > 2*r.headerShare || r.used < r.size/2 {
			t.Errorf("%d bytes are held, and %d more not freed", r.used, r.unfreed)
		}
	})
}

func TestATrustedProxysClientsAreJudgedApart(t *testing.T) {
	done, _ := gate(t)
	s := before(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			<-done
		}
	}).with(t, "{trusted_proxies: [127.0.0.1]}")
	s.Resources.Descriptors = 256
	p := start(t, s)
	for range 150 {
		p.dial(t, "127.0.0.1", "GET /slow HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n")
	}
	eventually(t, "the room is full", func() bool { return p.crowded.Load() > 0 })
	if status, _ := p.ask(t, "GET /", "X-Forwarded-For: 198.51.100.1"); status != 200 {
		t.Errorf("got %d", status)
	}
}

func TestTheTCPSectionIsEnforced(t *testing.T) {
	clientAt(t, "127.0.0.2")
	p := start(t, before(t, hello).with(t, `{trusted_proxies: [127.0.0.3, "2001:db8::/32"]}`+"\ntcp: {limits: [{name: c, by: address, concurrency: 5}]}"))
	for from, want := range map[string]int{"127.0.0.2": 5, "127.0.0.3": 50} {
		served := 0
		for range 50 {
			if statusOn(p.dial(t, from, plainGET)) == 200 {
				served++
			}
		}
		if served != want {
			t.Errorf("%s: %d served, want %d", from, served, want)
		}
	}
}

func TestTheProxyProtocolNamesTheClient(t *testing.T) {
	s := before(t, func(w http.ResponseWriter, r *http.Request) { w.Header().Set("Seen", r.Header.Get("X-Forwarded-For")) })
	p := start(t, s.with(t, "{}\ntcp: {trusted_proxies: [127.0.0.1]}"))
	if resp, _, _ := p.send(t, "PROXY TCP4 192.0.2.7 192.0.2.1 4000 80\r\n"+plainGET); resp.Header.Get("Seen") != "192.0.2.7" {
		t.Errorf("got %v", resp.Header)
	}
}

func TestAHealthyUpstreamsClientsAreRefusedNothing(t *testing.T) {
	for name, keepsAlive := range map[string]bool{"a page of modules": true, "an ingress that is not named": false} {
		p := start(t, before(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("X-Forwarded-For")) }))
		client := clientAt(t, "127.0.0.1")
		var served atomic.Int32
		var loading sync.WaitGroup
		for range 6 {
			loading.Go(func() {
				for i := range 250 {
					r := must(http.NewRequest(http.MethodGet, p.url, nil))
					r.Header.Set("X-Forwarded-For", fmt.Sprint("192.0.2.", i))
					r.Close = !keepsAlive
					if resp, err := client.Do(r); err == nil {
						if seen, _ := io.ReadAll(resp.Body); string(seen) == "127.0.0.1" {
							served.Add(1)
						}
						resp.Body.Close()
					}
				}
			})
		}
		loading.Wait()
		if served.Load() != 1500 {
			t.Errorf("%s: %d of 1500 served", name, served.Load())
		}
	}
}

func TestWritingAPolicyKeepsTheCapOnStreams(t *testing.T) {
	s := before(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	for policy, want := range map[string]int{
		`{routes: [{name: login, match: ["POST /login"], ` + onceAnHour + `}]}`: 921, // 1,024, less the reserve
		"{limits: [{name: a, by: address, concurrency: 100}]}":                  100,
		"{limits: [{name: a, by: address, concurrency: 1100}]}":                 1100,
	} {
		t.Run(policy, func(t *testing.T) {
			p, open := start(t, s.with(t, policy)), 0
			for open <= want && statusOn(p.dial(t, "127.0.0.1", plainGET)) == 200 {
				open++
			}
			if open != want || p.limit("server").Cap == 0 {
				t.Errorf("%d streams, want %d; the server's limit is %+v", open, want, p.limit("server"))
			}
		})
	}
}

func TestAHeavyAddressDoesNotDisplaceTheNewConnectionOfAnothersNeighbour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRoom(ceiling{size: 100, mostConns: 100}, func() {})
		enter := func(addr string, u use, cost int64) bool {
			return r.enter(&hold{use: u, cost: cost, end: func() { t.Errorf("%s was displaced", addr) }}, netip.MustParseAddr(addr))
		}
		enter("192.0.2.1", working, 55)
		enter("192.0.2.2", opening, 1)
		enter("198.51.100.1", working, 44)
		if enter("198.51.100.1", opening, 1) {
			t.Error("the room is over its size")
		}
	})
}
