package hostile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/budget/redisbudget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/testkit/testcorpus"
	"github.com/weir/weir/internal/testkit/testprog"
	"github.com/weir/weir/keying"
	"github.com/weir/weir/metrics"
	"github.com/weir/weir/tcpguard"
	"github.com/weir/weir/udpguard"
)

// Every client in this test has an address that starts with markedAddress, and
// every credential, path and payload holds markedSecret.
const markedAddress, markedSecret = "198.51.100.23", "MARKER-s3cret"

// A witness collects everything that weir lets out.
type witness struct {
	mu      sync.Mutex
	text    bytes.Buffer
	reasons map[admission.Reason]bool
	gates   []*admission.Gate
}

func (w *witness) Write(b []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.Write(b)
}

func (w *witness) logger() *slog.Logger {
	return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func (w *witness) options(more ...admission.Option) []admission.Option {
	return append(more, admission.WithLogger(w.logger()), admission.WithObserver(func(e admission.Event) {
		fmt.Fprintf(w, "%+v\n", e)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.reasons[e.Reason] = true
	}))
}

type oneCountry struct{}

func (oneCountry) Country(a netip.Addr) (string, bool) {
	if a.String() == markedAddress+"1" {
		return "AQ", true
	}
	return "", true
}

func (w *witness) driveHTTP(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: testprog.FreeAddr(t), MaxRetries: -1})
	defer client.Close()
	store := must(redisbudget.New(client, redisbudget.Config{Secret: markedSecret + "-of-the-store", Logger: w.logger()}))
	defer store.Close()
	brake := must(admission.NewBrake(t.Context(), admission.BrakeConfig{Logger: w.logger()}))

	hourly, key := budget.PerHour(1), admission.ByIdentity("key")
	c := httpguard.Config{
		MaxBody: 8, QuotaHeaders: []httpguard.QuotaHeaders{httpguard.XRateLimit, httpguard.IETFDraft12},
		Proxies: keying.Proxies{TrustedProxies: []string{"10.0.0.1"}},
		Policy: admission.Policy{
			NoDefaults: true, Keys: budget.Keys{Max: 7, WhenFull: budget.Refuse},
			Deny: []string{markedAddress + "0"}, Countries: admission.Countries{Deny: []string{"AQ"}},
		},
	}
	for _, l := range []admission.Limit{
		{Name: "rate", By: key, Rate: hourly},
		{Name: "ban", By: admission.ByAddress, Window: hourly, Charge: admission.ChargeFailure, Ban: time.Hour},
		{Name: "client", By: admission.ByAddress, Concurrency: 1},
		{Name: "group", By: admission.ByGlobal, Concurrency: 1},
		{Name: "line", By: admission.ByGlobal, Concurrency: 1, Wait: time.Millisecond},
		{Name: "costly", By: key, Rate: hourly},
		{Name: "forgotten", By: admission.ByIdentity("tenant"), Rate: hourly},
		{Name: "unspent", By: admission.ByIdentity("tenant"), Rate: hourly, Unit: "tokens"},
		{Name: "shared", By: key, Rate: hourly, Scope: admission.Shared, Outage: admission.FailClosed},
	} {
		c.Routes = append(c.Routes, httpguard.Route{Name: l.Name, Match: []string{"/" + l.Name + "/"}, Limits: []admission.Limit{l}})
	}
	g := must(httpguard.New(c, w.options(admission.WithGeo(oneCountry{}), admission.WithBrake(brake), admission.WithStore(store))...))
	w.gates = append(w.gates, g.Gate())
	h := g.Wrap(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		id := keying.Secret("key", r.Header.Get("Authorization"))
		if strings.HasPrefix(r.URL.Path, "/costly") {
			id = id.WithCost(2)
		}
		w.logger().Info("identified", "id", id)
		if httpguard.Identify(rw, r, id) && httpguard.Spend(rw, r, "tokens", 1) {
			_, err := io.ReadAll(r.Body)
			fmt.Fprintln(w, err)
			httpguard.Fail(r)
			httpguard.Hold(r)
		}
	}))
	send := func(peer, client, route, body string) {
		r := httptest.NewRequest(http.MethodPost, "/"+route+"/"+markedSecret, strings.NewReader(body))
		r.RemoteAddr = peer + ":4711"
		r.Header = http.Header{"X-Forwarded-For": {client}, "Authorization": {markedSecret}}
		rec := httptest.NewRecorder()
		h.ServeHTTP(rec, r)
		_, _ = w.Write(must(httputil.DumpResponse(rec.Result(), true)))
	}
	for _, r := range c.Routes {
		for _, client := range []string{"", "", "0", "1", "2"} {
			send("10.0.0.1", markedAddress+client, r.Name, "")
		}
	}
	send("10.0.0.2", markedAddress, "none", "") // not a trusted proxy
	send(markedAddress, "", "none", markedSecret)
	_, err := g.Gate().Peek("rate", netip.MustParseAddr(markedAddress), keying.Secret("other", markedSecret))
	fmt.Fprintln(w, err, g.Gate().Reset("shared", netip.Addr{}, keying.Secret("key", markedSecret)), g.Update(c))
	if err := brake.Set(t.Context(), admission.BrakeChange{Mode: admission.BrakeDrain, Actor: "ops", Reason: "drill"}); err != nil {
		t.Fatal(err)
	}
	send(markedAddress, "", "none", "")
}

func (w *witness) driveUDP(t *testing.T) {
	c := envelopes()
	c.Sessions = &udpguard.Sessions{Max: 1}
	g := must(udpguard.New(c, w.options()...))
	w.gates = append(w.gates, g.Gate())
	socket := &tape{written: map[netip.AddrPort]int{}}
	for i, payload := range []string{"WEIR\x01", "WEIR\x01", "WEIR\x09", "WEIR\x01" + strings.Repeat(markedSecret, 100)} {
		from := netip.AddrPortFrom(netip.MustParseAddr(markedAddress), uint16(1+i))
		socket.in = append(socket.in, testcorpus.Datagram{From: from, Payload: []byte(payload + markedSecret)}, testcorpus.Datagram{From: from})
	}
	err := g.Serve(t.Context(), socket, func(p *udpguard.Packet) {
		_, err := p.Conn().WriteToUDPAddrPort(p.Data, netip.AddrPortFrom(p.Addr.Addr(), 9))
		fmt.Fprintln(w, err, p.Reply(make([]byte, 1000)))
		panic(string(p.Data)) // a careless handler
	})
	fmt.Fprintln(w, err)
}

func (w *witness) driveTCP(t *testing.T) {
	sniffer := admission.SnifferFunc(func([]byte) (admission.Hint, error) { return admission.Hint{}, errors.New("trap") })
	g := must(tcpguard.New(tcpguard.Config{TrustedProxies: []string{"127.0.0.1"}, PeekTimeout: 200 * time.Millisecond}, w.options(admission.WithSniffer(sniffer))...))
	w.gates = append(w.gates, g.Gate())
	ln := g.Wrap(must(net.Listen("tcp", "127.0.0.1:0")))
	defer ln.Close()
	go func() { _, _ = ln.Accept() }()
	header := "PROXY TCP4 " + markedAddress + " 192.0.2.1 4711 443\r\n"
	for _, opening := range []string{header, header + markedSecret, "PROXY TCP4 " + markedAddress + " " + markedSecret + "\r\n"} {
		conn := must(net.Dial("tcp", ln.Addr().String()))
		_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
		_, _ = io.WriteString(conn, opening)
		if _, err := io.Copy(w, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%q was not refused", opening)
		}
		conn.Close()
	}
}

func TestNoRefusalRevealsAnAddressOrACredential(t *testing.T) {
	w := &witness{reasons: map[admission.Reason]bool{}}
	w.driveHTTP(t)
	w.driveUDP(t)
	w.driveTCP(t)

	reader := sdkmetric.NewManualReader()
	must(metrics.Register(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), w.gates...))
	var scraped metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &scraped); err != nil {
		t.Fatal(err)
	}
	_, _ = w.Write(must(json.Marshal(scraped.ScopeMetrics)))
	for _, g := range w.gates {
		_, _ = w.Write(must(json.Marshal(g.Stats())))
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	for reason := admission.Reason(1); reason.String() != "unknown"; reason++ {
		if !w.reasons[reason] {
			t.Errorf("nothing was refused as %v", reason)
		}
	}
	for _, sign := range []string{"HTTP/1.1 429", `"msg":"weir: refused"`, `"Name":"weir.`} {
		if !strings.Contains(w.text.String(), sign) {
			t.Errorf("the witness saw no %s", sign)
		}
	}
	for line := range strings.Lines(w.text.String()) {
		if strings.Contains(line, markedAddress) || strings.Contains(line, markedSecret) {
			t.Errorf("leaked: %.300s", line)
		}
	}
}
