package review

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/config"
)

func review(t *testing.T, text string) (*Review, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "p.yaml")
	if err := os.WriteFile(path, []byte("version: 1\n"+text), 0o644); err != nil {
		t.Fatal(err)
	}
	r, err := File(path, config.Overrides{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := r.Print(&out); err != nil {
		t.Fatal(err)
	}
	return r, regexp.MustCompile(` +`).ReplaceAllString(out.String(), " ")
}

func TestTheDefaultsAndThePresetsDrawNoWarning(t *testing.T) {
	for _, text := range []string{
		"", "udp: {sessions: {}}", "http: {trusted_proxies: [10.0.0.0/8, 127.0.0.0/8, 'fc00::/7', 100.64.0.0/10]}",
		"http: {routes: [{preset: webhook, match: [/a]}, {preset: link, match: [/b]}, {preset: health, match: [/c]}, {preset: authentication, match: [/d]}, {preset: preflight}]}",
		"http: {routes: [{name: a, match: [/a], class: critical, limits: [{name: l, by: address, window: 600/m}]}]}",
		"http: {limits: [{name: s, by: global, concurrency: auto}], routes: [{name: a, match: [/a], priority: low}, {name: b, match: [/b], class: critical}]}",
		"http: {limits: [{name: s, by: global, concurrency: auto}, {name: a, by: address, concurrency: 8}]}",
		"http: {routes: [{name: a, match: [/a], priority: high, limits: [{name: l, by: global, concurrency: auto}]}, {name: b, match: [/b], use: [l]}]}",
		"http: {limits: [{name: n, by: network, concurrency: 99}, {name: s, by: global, concurrency: 8, wait: 1s, share_by: identity.key}]}",
	} {
		if r, _ := review(t, text); len(r.Warnings) > 0 {
			t.Errorf("%s: %v", text, r.Warnings)
		}
	}
}

func TestEachLikelyMistakeDrawsOneWarning(t *testing.T) {
	const net = "{name: n, by: network, rate: 100/s}"
	const auto = "{name: s, by: global, concurrency: auto"
	route := func(settings string) string { return "http: {routes: [{name: r, match: [/r], " + settings + "}]}" }
	for _, c := range [][2]string{
		{"tcp: {mode: shadow}", "tcp.mode: shadow"},
		{"http: {mode: shadow, limits: [{name: n, by: network, rate: 9/s, mode: enforce}]}", "nor do the limits without mode: enforce"},
		{"http: {limits: [" + net + ", {name: a, by: address, rate: 200/s, mode: enforce}]}", `"a" can never be the one`},
		{"udp: {sessions: {}, limits: [{name: n, by: network, rate: 9/s, ban: 1m}]}", "udp.limits[0].ban"},
		{"udp: {sessions: {}, limits: [" + net + ", {name: a, by: address, rate: 200/s}]}", `udp.limits[1]: "a" can never`},
		{"http: {no_defaults: true}", "nothing limits all requests"},
		{"udp: {no_defaults: true, limits: [{name: g, by: global, rate: 9/s}]}", "no guard-wide limit is by address or network"},
		{"udp: {no_defaults: true, limits: [{name: a, by: address, rate: 9/s}]}", "no guard-wide limit is by network or global"},
		{"http: {limits: [" + net + ", {name: a, by: address, rate: 200/s}]}", `http.limits[1]: "a" can never be the one to refuse, since "n"`},
		{"http: {keys: {max: 1000}}", "only 333 keys"},
		{"http: {keys: {max: 100000000}}", "lets a flood take"},
		{"http: {client_header: X-Real-IP}", "the header is never read"},
		{"tcp: {trusted_proxies: [10.0.0.1, 0.0.0.0/1]}", "tcp.trusted_proxies[1]"},
		{"udp: {exempt: [10.0.0.0/8, '::/0']}", "udp.exempt[1]"},
		{"http: {max_body: none}", "a body of any size"},
		{"http: {body_timeout: none}", "a slow sender"},
		{"udp: {keys: {when_full: refuse}}", "forged sources"},
		{"http: {routes: [{name: r, class: critical}]}", "has no match"},
		{"http: {no_defaults: true, limits: [" + net + "], routes: [{name: r, match: [/r], class: critical}]}", "none of the route's limits has a reserve"},
		{route("class: isolated"), "meets no limit"},
		{route("class: isolated, limits: [{name: k, by: identity.key, rate: 1/s}]"), "invented identities"},
		{route("priority: low"), "meets no limit that waits"},
		{route("priority: low, limits: [" + auto + ", wait: none}]"), "meets no limit that waits"},
		{route("priority: high, limits: [" + auto + "}]"), "before or behind nobody"},
		{route("priority: low, class: critical"), "critical requests go before"},
		{"http: {limits: [" + auto + "}], routes: [{name: r, priority: high}]}", `priority: "r" has no match`},
		{"http: {limits: [" + auto + ", mode: shadow}]}", "say little"},
		{"http: {limits: [" + auto + ", min_concurrency: 8, max_concurrency: 8}]}", "nothing to find"},
		{"http: {limits: [" + auto + ", max_concurrency: 8}, {name: a, by: address, concurrency: 9}]}", `"a" can never be the one`},
		{"http: {no_defaults: true, limits: [" + auto + ", share_by: identity.key}, {name: a, by: address, rate: 9/s}]}", "no guard-wide limit is by network or global"},
		{route("limits: [{name: l, by: address, rate: 1/s, mode: shadow}]"), `"l" refuses nobody`},
		{route("limits: [{name: l, by: network, rate: 1/s, ban: 1m}]"), "whole network banned"},
		{route("limits: [{name: l, by: address, window: 1000000/m}]"), "can never be the one"},
		{route("limits: [{name: l, by: address, concurrency: 10000}]"), "can never be the one"},
	} {
		r, _ := review(t, c[0])
		if len(r.Warnings) != 1 || r.Warnings[0].Line != 2 || !strings.Contains(r.Warnings[0].Error(), c[1]) {
			t.Errorf("%s:\ngot  %v\nwant %s", c[0], r.Warnings, c[1])
		}
	}
}

func TestALimitBySessionHidesNoWiderOneNorOneOfBytes(t *testing.T) {
	r, _ := review(t, `udp:
  sessions: {}
  limits:
    - {name: player, by: session, rate: 200/s}
    - {name: bytes, by: session, rate: 128KiB/s, unit: bytes}
    - {name: network, by: network, rate: 5000/s}`)
	if len(r.Warnings) > 0 {
		t.Error(r.Warnings)
	}
}

func TestEachRouteShowsTheLimitsThatItMeets(t *testing.T) {
	r, got := review(t, `http:
  keys: {max: 1000000}
  no_defaults: true
  countries: {deny: [AQ]}
  limits: [{name: all, by: network, ipv4_prefix: none, rate: 9/s, scope: shared}]
  routes:
    - {name: api, match: [/api/], limits: [{name: key, by: identity.key, window: 1/m, plans: {pro: {window: 2/m}}}]}
    - {name: hook, match: [/hook], class: isolated, max_body: 2KiB, use: [key]}`)
	const wide, key = " all network none /56 rate: 9/s, burst: 9, scope: shared, outage: local\n", " key identity.key window: 1/m\n plan pro window: 2/m\n"
	most := r.sections[0].policy.MaxBytes()
	if most < 16_000_000 || most > 50_000_000 {
		t.Errorf("a million keys take %d bytes", most)
	}
	for _, want := range []string{
		"route api (match: /api/)\n" + wide + key + "\n",
		"route hook (match: /hook; class: isolated; max_body: 2KiB)\n key identity.key window: 1/m (shared with api)\n",
		"any other request\n" + wide + "\n",
		"admission.WithGeo", "admission.WithStore", `an identity named "key"`, "left to the defaults: udp, tcp",
		fmt.Sprintf("Worst-case memory of the key tables: %.1f MiB", float64(most)/(1<<20)),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in:\n%s", want, got)
		}
	}
}

func TestInAShadowedSectionEachLimitSaysWhetherItRefuses(t *testing.T) {
	_, got := review(t, `tcp:
  mode: shadow
  limits: [{name: a, by: address, window: 1/m, mode: enforce}, {name: g, by: global, window: 9/m}]`)
	if want := " a address /32 /64 window: 1/m, mode: enforce\n g global window: 9/m, mode: shadow\n"; !strings.Contains(got, want) {
		t.Errorf("%q is not in:\n%s", want, got)
	}
	if strings.Contains(got, "peek_timeout") {
		t.Errorf("a timeout that is not set is shown:\n%s", got)
	}
}

func TestTheOverloadSettingsAreSpelledOut(t *testing.T) {
	_, got := review(t, `http:
  limits: [{name: s, by: global, concurrency: auto}, {name: t, by: global, concurrency: auto, wait: none, share_by: identity.tenant}]
  routes: [{name: hints, match: [/hints], priority: low}]
udp: {limits: [{name: s, by: global, concurrency: auto, wait: 2s}]}`)
	for _, want := range []string{
		" s global concurrency: auto, min_concurrency: 1, max_concurrency: 4096, max_waiting: 4096, share_by: network\n",
		"wait: none, share_by: identity.tenant", "wait: 2s", "route hints (match: /hints; priority: low)",
		`an identity named "tenant"`, "Wrap, for concurrency caps", "Wrap, for waits",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in:\n%s", want, got)
		}
	}
}

func TestARouteShowsWhatItInheritsAndNotWhatItReplaces(t *testing.T) {
	_, got := review(t, `http:
  no_defaults: true
  limits: [{name: server, by: global, concurrency: auto}]
  routes:
    - {name: admin, match: [/admin/], allow: [10.0.0.0/8], limits: [{name: a, by: address, window: 5/h}, {name: b, by: global, rate: 5000/s, wait: 2s}]}
    - {name: up, match: [/admin/up], limits: [{name: a, by: address, window: 9/h}, {name: own, by: global, concurrency: auto}]}`)
	_, up, _ := strings.Cut(got, " route up ")
	up, _, _ = strings.Cut(up, "\n\n")
	for text, want := range map[string]bool{
		"allow: 10.0.0.0/8": true, " a.up address /32 /64 window: 9/h\n": true, "max_waiting: 10000, share_by: network (shared with admin)": true,
		" own global": true, "5/h": false, " server ": false,
	} {
		if strings.Contains(up, text) != want {
			t.Errorf("%q: want %t in:\n%s", text, want, up)
		}
	}
}
