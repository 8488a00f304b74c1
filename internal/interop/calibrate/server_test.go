package calibrate

import (
	"crypto/sha256"
	"io"
	"log"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/testkit/testprog"
	"github.com/weir/weir/keying"
	"github.com/weir/weir/metrics"
)

var quiet = admission.WithLogger(slog.New(slog.DiscardHandler))

// The test binary is also the server, so that it has a process and a core of
// its own.
func TestMain(m *testing.M) {
	if addr := os.Getenv("CALIBRATE_ADDR"); addr != "" {
		time.AfterFunc(10*time.Minute, func() { os.Exit(1) })
		log.Fatal(http.ListenAndServe(addr, server()))
	}
	os.Exit(m.Run())
}

// guardings are the ways to serve. One server has all three, under these
// paths, so that the comparison is not between two processes' luck.
var guardings = []string{"weir", "unguarded", "httprate"}

func server() http.Handler {
	block := make([]byte, 4096)
	app := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		blocks, _ := strconv.Atoi(r.URL.RawQuery)
		for range blocks {
			sha256.Sum256(block)
		}
		_, _ = io.WriteString(w, "hello\n")
	})
	client := func(r *http.Request) (string, error) {
		if forwarded := r.Header.Get("X-Forwarded-For"); forwarded != "" {
			return httprate.CanonicalizeIP(forwarded), nil
		}
		return httprate.KeyByIP(r) //nolint:staticcheck // these clients connect directly
	}
	// Under /raised/ the rates are high enough for one client to fill the server.
	handlers := map[string]http.Handler{}
	for prefix, factor := range map[string]int{"/": 1, "/raised/": 10_000} {
		limits := admission.DefaultLimits()
		for i := range limits {
			limits[i].Rate.Count, limits[i].Burst = factor*limits[i].Rate.Count, factor*limits[i].Burst
		}
		guard, err := httpguard.New(httpguard.Config{
			Policy: admission.Policy{NoDefaults: true, Limits: limits}, Proxies: keying.Proxies{TrustedProxies: []string{"127.0.0.1"}},
		}, quiet)
		if err == nil {
			_, err = metrics.Register(sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader())), guard.Gate())
		}
		if err != nil {
			log.Fatal(err)
		}
		handlers[prefix+"weir"], handlers[prefix+"unguarded"] = guard.Wrap(app), app
		// httprate gets the sustained rate of weir's limit by address.
		handlers[prefix+"httprate"] = httprate.LimitBy(limits[0].Rate.Count, time.Second, client)(app)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handlers[r.URL.Path].ServeHTTP(w, r) })
}

// start runs a server on core 0, and returns its URL.
func start(tb testing.TB) string {
	addr := testprog.FreeAddr(tb)
	cmd := exec.Command(testprog.Find(tb, "taskset"), "-c", "0", os.Args[0])
	cmd.Env = append(os.Environ(), "CALIBRATE_ADDR="+addr)
	testprog.Start(tb, cmd, addr)
	return "http://" + addr + "/"
}
