// Package admin is the operator's handle on running gates: JSON endpoints for
// status, look-ups, reload, lists, shadow mode and the brake, and one page that
// shows it all live.
//
// Serve it on an internal listener, outside any guard, so that it answers
// during a flood and under the brake. A request gets in only from an allowed
// address, with the token, within the handler's own budget, and not on behalf
// of another site. Every change names an actor and is logged.
package admin

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"
	"weak"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/gateset"
)

// Config says what a [Handler] operates and who may use it.
type Config struct {
	// Gates are the guards' gates. They need different names.
	Gates []*admission.Gate

	// Allow holds the addresses, CIDRs and ranges that may connect; everybody
	// else is refused. It is required. The peer of the connection is what
	// counts: no forwarding header is read.
	Allow []string

	// Token is required.
	Token Token

	// Hosts are the DNS names by which the handler is reached. IP addresses
	// and "localhost" always work. Any other Host is refused, because a hostile
	// site can point a name of its own at this listener.
	Hosts []string

	// Reload, if set, is called to load the policy again. Its error is shown
	// to the operator.
	Reload func(actor string) error

	// ReloadErr, if set, says why the policy as it stands is not in force, as
	// a config.Watcher's Err does. The status and the page show it.
	ReloadErr func() error

	// Upstream, if set, reports on the server that the program passes requests to.
	// It is called every second, as ReloadErr is.
	Upstream func() Upstream

	// Brake is by default the one that the gates share, if they have one.
	Brake *admission.Brake

	// Networks, if set, lets the operator see the noisiest networks.
	Networks *Networks

	// Logger hears of every change and of refused callers; by default
	// [slog.Default].
	Logger *slog.Logger
}

// Upstream describes the requests that a proxy could get no answer to.
type Upstream struct {
	Errors      map[string]uint64 `json:"errors"` // totals, by cause
	LastError   string            `json:"last_error,omitempty"`
	LastErrorAt time.Time         `json:"last_error_at,omitzero"`
}

// A Handler serves the page at any path that ends in a slash, and the endpoints
// under api/v1/ beside it, so it can be mounted under a prefix with or without
// [http.StripPrefix]. It needs no closing: a timer samples the gates every second,
// until nothing refers to the handler.
type Handler struct {
	config  Config
	gate    *admission.Gate
	started time.Time
	id      string // tells a page that the program has restarted
	braking sync.Mutex
	past    history
	trail   auditTrail
}

// New returns a handler for c. The error has one line for each fault.
func New(c Config) (*Handler, error) {
	c.Gates, c.Hosts = slices.Clone(c.Gates), slices.Clone(c.Hosts)
	var faults fault.List
	if len(c.Gates) > 0 || c.Brake == nil {
		faults.Add("gates", gateset.Check(c.Gates))
	}
	if c.Brake == nil && len(faults) == 0 {
		c.Brake = sharedBrake(c.Gates, &faults)
	}
	if len(c.Allow) == 0 {
		faults.Addf("allow", "empty, so nobody could get in; list the operators' addresses, such as 127.0.0.1 and ::1")
	}
	if c.Token.digest == nil {
		faults.Addf("token", "missing; use admin.TokenFromEnv or admin.TokenFromFile")
	}
	for i, host := range c.Hosts {
		c.Hosts[i] = foldHost(host)
		if c.Hosts[i] == "" || strings.ContainsAny(host, ":/* ") {
			faults.Addf(fmt.Sprintf("hosts[%d]", i), "%.64q: want one DNS name, without a scheme or a port", host)
		}
	}
	gate, err := admission.New(ownPolicy(c.Allow), admission.WithName("admin"), admission.WithLogger(c.Logger))
	faults.Add("", err)
	if len(faults) > 0 {
		return nil, faults.Err()
	}
	h := &Handler{config: c, gate: gate, started: time.Now(), id: rand.Text()}
	for _, g := range c.Gates {
		engine.Of(g).CountOutcomes()
		h.past.policies = append(h.past.policies, policySince{inside(g), h.started})
	}
	h.past.samples = []sample{h.sample()}
	keepHistory(weak.Make(h))
	return h, nil
}

func sharedBrake(gates []*admission.Gate, faults *fault.List) (shared *admission.Brake) {
	for _, g := range gates {
		switch b := g.Brake(); {
		case shared == nil:
			shared = b
		case b != nil && b != shared:
			faults.Addf("brake", "gate %q has another brake than the gates before it; share one, or set Brake", g.Name())
		}
	}
	return shared
}

// Gate returns the gate that keeps the handler's own budget, named "admin",
// for metrics.
func (h *Handler) Gate() *admission.Gate { return h.gate }

// ServeHTTP implements [http.Handler].
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("X-Content-Type-Options", "nosniff")
	if r.ContentLength != 0 {
		// This also bounds the server's wait for the body of a refused request.
		// A writer that cannot do it leaves that to the server's ReadTimeout.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout))
	}

	dir, name := path.Split(r.URL.Path)
	isPage := name == "" && (r.Method == http.MethodGet || r.Method == http.MethodHead)
	ticket, err := h.admit(header, r, isPage)
	defer ticket.Done()
	switch {
	case err != nil:
		writeError(w, err)
	case isPage:
		servePage(w)
	case strings.HasSuffix("/"+dir, "/api/v1/"):
		h.serveEndpoint(w, r, name)
	default:
		writeError(w, errNoEndpoint)
	}
}
