package calling

import (
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go/failsafehttp"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/testkit/testload"
)

var compare = flag.String("compare", "", "print the comparison, in virtual time or on real sockets: virtual or real")

// retrying sends a call up to three times more, at once.
type retrying struct{ next http.RoundTripper }

func (t retrying) RoundTrip(r *http.Request) (*http.Response, error) {
	for range 3 {
		resp, err := t.next.RoundTrip(r)
		if err == nil && resp.StatusCode == http.StatusOK || r.Context().Err() != nil {
			return resp, err
		}
		if err == nil {
			resp.Body.Close()
		}
	}
	return t.next.RoundTrip(r)
}

var clients = []struct {
	name string
	wrap testload.Client
}{
	{"weir", func(next http.RoundTripper) http.RoundTripper { return httpguard.Transport(next) }},
	{"plain", func(next http.RoundTripper) http.RoundTripper { return next }},
	{"three retries", func(next http.RoundTripper) http.RoundTripper { return retrying{next} }},
	{"failsafe-go", func(next http.RoundTripper) http.RoundTripper {
		return failsafehttp.NewRoundTripper(next, failsafehttp.NewRetryPolicyBuilder().Build()) //nolint:bodyclose // a policy, and no response
	}},
}

func sockets(t *testing.T) testload.Network {
	return func(h http.Handler) (string, http.RoundTripper) {
		server, transport := httptest.NewServer(h), &http.Transport{MaxIdleConnsPerHost: 1024}
		t.Cleanup(server.Close)
		t.Cleanup(transport.CloseIdleConnections)
		return server.URL, transport
	}
}

func TestCompare(t *testing.T) {
	if *compare == "" {
		t.Skip("run make calling")
	}
	silent := admission.WithLogger(slog.New(slog.DiscardHandler))
	for _, c := range clients {
		play := func(n testload.Network) {
			quota := testload.AgainstQuota(n, c.wrap, httpguard.Limit(200, 10*time.Second, silent))
			bare, guarded := testload.Chain(n, c.wrap, testload.Unguarded), testload.Chain(n, c.wrap, httpguard.Adaptive(silent))
			fmt.Printf("| %s | %d; %.0f%%; %.1f s | %.2f; %.0f%%; %.0f%% | %.2f; %.0f%%; %.0f%% |\n", c.name, quota.Succeeded, 100*quota.Refused, quota.Took.Seconds(),
				bare.Load, 100*bare.During, 100*bare.Healed, guarded.Load, 100*guarded.During, 100*guarded.Healed)
		}
		t.Run(c.name, func(t *testing.T) {
			if *compare == "real" {
				t.Parallel()
				play(sockets(t))
				return
			}
			synctest.Test(t, func(*testing.T) {
				play(testload.InMemory)
				time.Sleep(time.Minute) // for the retries of calls that have been given up
			})
		})
	}
}
