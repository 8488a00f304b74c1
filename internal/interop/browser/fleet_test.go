package browser

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/budget/redisbudget"
	"github.com/weir/weir/internal/testkit/testprog"
	"github.com/weir/weir/internal/testkit/testredis"
	"github.com/weir/weir/keying"
)

func sharingLimits(b *tab) {
	redis := testredis.Start(b.T)
	instance := func() *site {
		store, err := redisbudget.New(testredis.Client(b.T, redis.Addr), redisbudget.Config{
			Secret: secret, Timeout: 2 * time.Second, Logger: slog.New(slog.DiscardHandler),
		})
		b.must(err)
		b.Cleanup(func() { store.Close() })
		s := newSite(b.T, admission.WithStore(store))
		s.enforce(b.T, admission.Policy{NoDefaults: true, Limits: []admission.Limit{
			{Name: "calls", By: byTenant, Window: budget.PerHour(3), Scope: admission.Shared, Plans: map[string]admission.Plan{"pro": {Window: budget.PerHour(10)}}},
			{Name: "strict", By: byTenant, Window: budget.PerHour(20), Kind: admission.Sliding, Scope: admission.Shared, Outage: admission.FailClosed},
		}})
		return s
	}
	here, there, acme := instance(), instance(), keying.ID("tenant", "acme").WithPlan("pro")
	there.ask(5, "192.0.2.1", acme)
	b.signIn(here.internal.URL)
	b.sees("#reach", "Every instance for http/calls and http/strict")
	b.sees("#reach", "The brakeThis instance only.")
	b.lookUp("acme")
	b.sees("#caveats", "This instance knows no plan for it")
	here.ask(1, "192.0.2.1", acme)
	b.sees("#standings", "4 of 10 left")
	b.sees("#standings", "14 of 20 left")
	there.ask(4, "192.0.2.1", acme)
	b.sees("#verdict", "Refused by http/calls for")
	b.click(`[aria-label="Reset http/calls"]`)
	b.sees("#notice", "10 of 10 left")
	b.sees("#notice", "Another instance may go on refusing")
	if d := here.ask(1, "192.0.2.1", acme); !d.Admitted() {
		b.Errorf("after the reset: %+v", d)
	}

	redis.Kill()
	b.sees("#verdict", "Refused by http/strict until the shared store is back")
	b.sees("#standings", "store down: this instance's own count")
	if d := here.ask(1, "192.0.2.1", acme); d.Reason != admission.Unavailable {
		b.Errorf("in the outage: %+v", d)
	}
	b.click(`[aria-label="Reset http/calls"]`)
	b.sees("#notice.bad", "only this instance's own count is reset")
	redis.Restart()
	b.sees("#verdict", "Served.")
}

// A trail is the least that an [admission.BrakeStore] can be.
type trail struct {
	mu      sync.Mutex
	changes []admission.BrakeChange
}

func (t *trail) SaveBrake(_ context.Context, c admission.BrakeChange) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	c.Seq = int64(len(t.changes) + 1)
	t.changes = append(t.changes, c)
	return nil
}

func (t *trail) LoadBrake(_ context.Context, after int64) (engaged, since []admission.BrakeChange, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.changes {
		engaged = slices.DeleteFunc(engaged, func(old admission.BrakeChange) bool { return old.Tenant == c.Tenant })
		if c.Mode != admission.BrakeReleased {
			engaged = append(engaged, c)
		}
	}
	return engaged, slices.Clone(t.changes[after:]), nil
}

func sharingABrake(b *tab) {
	store := new(trail)
	here, there := &site{brakeStore: store}, &site{brakeStore: store}
	here.start(b.T)
	there.start(b.T)
	drain := func(tenant string) {
		b.must(there.brake.Set(b.Context(), admission.BrakeChange{Tenant: tenant, Mode: admission.BrakeDrain, Actor: "night shift", Reason: "drill"}))
	}
	b.signIn(here.internal.URL)

	b.sees("#reach", "The brakeEvery instance with the same store. A restart keeps it.")
	drain("acme") // and this instance has yet to hear of it
	b.fillBrake("released", "acme", "over\r")
	b.sees("#notice.good", "The brake for tenant acme is released")
	if b.must(there.brake.Sync(b.Context())); there.brake.Engaged("acme") {
		b.Error("the other instance is still braked")
	}

	drain("")
	b.must(here.brake.Sync(b.Context()))
	b.sees("#alarm", "night shift: drill")
	b.sees("#history-title", "History (3)")
	here.restart(b.T)
	b.sees("#restart", "In force: the brake for everybody.")
	here.answers(b.T, 1, http.StatusServiceUnavailable)
}

func behindAProxy(b *tab) {
	program, front, dir, s := testprog.Find(b.T, "nginx"), testprog.FreeAddr(b.T), b.TempDir(), newSite(b.T)
	lender := httptest.NewTLSServer(nil) // of a certificate
	lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	b.must(err)
	b.must(os.WriteFile(filepath.Join(dir, "pem"), slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})), 0o600))
	config := strings.NewReplacer("FRONT", front, "BACK", s.internal.URL, "DIR", dir).Replace(`
daemon off; master_process off; pid DIR/pid;
events {}
http {
	access_log off;
	client_body_temp_path DIR; proxy_temp_path DIR; fastcgi_temp_path DIR; uwsgi_temp_path DIR; scgi_temp_path DIR;
	server {
		listen FRONT ssl; ssl_certificate DIR/pem; ssl_certificate_key DIR/pem;
		location /weir/ { proxy_pass BACK/; }
	}
}`)
	b.must(os.WriteFile(filepath.Join(dir, "config"), []byte(config), 0o600))
	testprog.Start(b.T, exec.Command(program, "-e", "stderr", "-p", dir, "-c", filepath.Join(dir, "config")), front)

	b.signIn("https://" + strings.Replace(front, "127.0.0.1", "ops.test", 1) + "/weir")
	b.fill("#deny [name=entry]", "127.0.0.1\r")
	b.sees("#notice.good", "127.0.0.1 is denied on http")
	s.answers(b.T, 1, http.StatusForbidden)
	b.lookUp("127.0.0.1")
	b.sees("#verdict", "Refused by a deny entry added here")

	s.internal.Close()
	b.sees("#offline", "Something other than weir answered, with status 502")
	b.click("#lists button")
	b.sees("#notice.bad", "may or may not have been made")
}
