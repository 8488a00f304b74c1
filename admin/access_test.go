package admin_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/admission"
)

// with returns a request for the status with some headers changed.
func with(pairs ...string) *http.Request { return amend(request("/api/v1/status", ""), pairs...) }

func amend(req *http.Request, pairs ...string) *http.Request {
	for i := 0; i < len(pairs); i += 2 {
		switch name, value := pairs[i], pairs[i+1]; name {
		case "peer":
			req.RemoteAddr = value
		case "Host":
			req.Host = value
		default:
			req.Header.Set(name, value)
		}
	}
	return req
}

func TestOnlyAllowedPeersGetAnything(t *testing.T) {
	r := newRig(t)
	for _, peer := range []string{"127.0.0.9:1", "[::1]:1", "[::ffff:127.0.0.1]:1"} {
		r.expect(with("peer", peer), 200)
	}
	for _, peer := range []string{"127.0.1.1:1", "192.0.2.1:1", "[64:ff9b::7f00:1]:1", "@", ""} {
		r.expect(with("peer", peer, "X-Forwarded-For", "127.0.0.1"), 403, "this address")
		r.expect(amend(request("/", ""), "peer", peer, "Host", "other.example"), 403, "this address")
	}
	r.logged("reason=denied")
	r.neverLogged("192.0.2.1")
}

func TestEveryEndpointNeedsTheToken(t *testing.T) {
	r := newRig(t)
	for _, endpoint := range []string{"status", "reload", "lists", "peek", "reset", "shadow", "brake", "networks", "unknown"} {
		for _, body := range []string{"", `{"actor":"oncall"}`} {
			r.expect(amend(request("/api/v1/"+endpoint+"?token="+secret, body), "Authorization", ""), 401)
		}
	}
	for _, wrong := range []string{secret, "Basic " + secret, "Bearer", "Bearer " + secret[1:], "Bearer " + secret + "x"} {
		if w := r.expect(with("Authorization", wrong), 401); w.Header().Get("WWW-Authenticate") == "" {
			t.Error("no challenge")
		}
	}
	r.expect(with("Authorization", "bearer "+secret), 200)
	r.neverLogged(secret[1:])
}

func TestGuessesAndRequestsHaveBudgets(t *testing.T) {
	token := testToken(t)
	synctest.Test(t, func(t *testing.T) {
		r := newRigWith(t, token)
		for range 10 {
			r.expect(with(), 200) // a success forgives nothing
			r.expect(with("Authorization", "Bearer guess"), 401)
		}
		if wait := r.expect(with(), 429, "wrong-tokens").Header().Get("Retry-After"); wait != "6" {
			t.Errorf("Retry-After is %q, want 6", wait)
		}
		time.Sleep(6 * time.Second)
		r.expect(with(), 200)

		for range 200 {
			r.expect(with("peer", "127.0.0.2:1"), 200)
		}
		r.expect(with("peer", "127.0.0.2:1"), 429, "requests")
		r.expect(with(), 200)
	})
}

func TestOtherSitesAreRefused(t *testing.T) {
	r := newRig(t)
	for _, headers := range [][]string{
		{"Sec-Fetch-Site", "cross-site"},
		{"Sec-Fetch-Site", "same-site"},
		{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"},
		{"Origin", "http://127.0.0.1:8080"},
		{"Origin", "null"},
		{"Host", "rebound.example:9090", "Origin", "http://rebound.example:9090", "Sec-Fetch-Site", "same-origin"},
		{"Host", "127.0.0.1.rebound.example"},
		{"Host", ""},
	} {
		r.expect(with(headers...), 403)
		r.expect(amend(request("/api/v1/reload", `{"actor":"oncall"}`), headers...), 403)
	}
	if len(r.reloaders) > 0 {
		t.Error("another site reloaded the policy")
	}
	for _, host := range []string{"localhost:1", "[::1]:9090", "[::1]", "10.1.2.3", "ops.example", "OPS.example.:443"} {
		r.expect(with("Host", host, "Origin", "http://"+host), 200)
	}
	r.expect(amend(request("/", ""), "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"), 200)
	r.expect(amend(request("/", ""), "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "iframe"), 403)
}

func TestAnotherSiteCannotLockTheOperatorOut(t *testing.T) {
	token := testToken(t)
	synctest.Test(t, func(t *testing.T) {
		r := newRigWith(t, token)
		for range 500 {
			serve(r.handler, with("Host", "rebound.example", "Authorization", "Bearer guess"))
			serve(r.handler, amend(request("/", ""), "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"))
		}
		r.expect(with(), 200)
	})
}

func TestItWorksUnderAPrefix(t *testing.T) {
	h := newRig(t).handler
	for _, mounted := range []http.Handler{h, http.StripPrefix("/api/v1/ops", h), http.StripPrefix("/api/v1/ops/", h)} {
		for path, want := range map[string]string{"": "<title>weir", "api/v1/status": `"gates"`, "status": "no such endpoint"} {
			if w := serve(mounted, request("/api/v1/ops/"+path, "")); !strings.Contains(w.Body.String(), want) {
				t.Errorf("%q: no %s in %.100s", path, want, w.Body)
			}
		}
	}
}

func TestThePageHoldsNoDataAndMayLoadNothing(t *testing.T) {
	r := newRig(t)
	w := r.expect(amend(request("/", ""), "Authorization", ""), 200, "use strict", "--admitted")
	policy := w.Header().Get("Content-Security-Policy")
	if !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") || !strings.Contains(policy, "frame-ancestors 'none'") {
		t.Errorf("the policy is %s", policy)
	}
	for _, unwanted := range []string{"://", "http-all", secret} {
		if strings.Contains(w.Body.String(), unwanted) {
			t.Errorf("the page holds %q", unwanted)
		}
	}
}

func TestNewReportsEveryFault(t *testing.T) {
	a, b := newGate(t, "a", admission.WithBrake(new(admission.Brake))), newGate(t, "b", admission.WithBrake(new(admission.Brake)))
	for _, c := range []struct {
		config admin.Config
		want   []string
	}{
		{admin.Config{}, []string{"gates: ", "allow: ", "token: "}},
		{admin.Config{Gates: []*admission.Gate{a, a}, Allow: []string{"localhost"}}, []string{"WithName", "allow[0]: "}},
		{admin.Config{Gates: []*admission.Gate{a, b}, Hosts: []string{"ops.example:80"}}, []string{"brake: ", "hosts[0]: "}},
	} {
		_, err := admin.New(c.config)
		for _, want := range c.want {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
}

func TestATokenFileMustBePrivateAndSound(t *testing.T) {
	for i, c := range []struct {
		text string
		mode os.FileMode
		want string
	}{
		{secret + "\r\n", 0o600, ""},
		{secret, 0o400, ""},
		{secret, 0o640, "chmod 600"},
		{secret, 0o602, "chmod 600"},
		{"\n", 0o600, "is empty"},
		{secret[:15], 0o600, "16 to 1024"},
		{strings.Repeat(secret, 100), 0o600, "16 to 1024"},
		{secret + "\n" + secret, 0o600, "one word"},
	} {
		if c.want == "chmod 600" && runtime.GOOS == "windows" {
			continue
		}
		path := filepath.Join(t.TempDir(), "token")
		if err := os.WriteFile(path, []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := os.Chmod(path, c.mode); err != nil {
			t.Fatal(err)
		}
		token, err := admin.TokenFromFile(path)
		if c.want == "" && err == nil {
			newRigWith(t, token).expect(with(), 200)
		} else if c.want == "" || err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), secret[:15]) {
			t.Errorf("case %d: got %v, want %q", i, err, c.want)
		}
	}
	if _, err := admin.TokenFromEnv("WEIR_TEST_UNSET"); err == nil || !strings.Contains(err.Error(), "$WEIR_TEST_UNSET") {
		t.Errorf("an unset variable: %v", err)
	}
	if printed := fmt.Sprintf("%v %#v", testToken(t), admin.Config{Token: testToken(t)}); strings.Contains(printed, secret) {
		t.Errorf("the token prints: %s", printed)
	}
}
