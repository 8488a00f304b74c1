package review

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// wantWarning checks that a policy draws one warning with some text, or for no text, none.
func wantWarning(t *testing.T, policy, text string) {
	t.Helper()
	r, _ := review(t, policy)
	got := ""
	for _, w := range r.Warnings {
		got += w.Error() + "\n"
	}
	if len(r.Warnings) != min(len(text), 1) || !strings.Contains(got, text) {
		t.Errorf("%s:\ngot  %s\nwant %q", policy, got, text)
	}
}

func TestATableThatOneSiteCanFillDrawsAWarning(t *testing.T) {
	const (
		address = "{name: a, by: address, window: 5/m, charge: failure}, "
		site    = "{name: s, by: network, ipv6_prefix: 48, window: 20/m, charge: failure"
		user    = "{name: u, by: identity.user, window: 5/h, charge: failure"
	)
	login := func(settings, limits string) string {
		return "http: {routes: [{name: r, match: [/r], " + settings + "limits: [" + limits + "]}]}"
	}
	for _, c := range [][2]string{
		// The default limit by site lets 11,200 through at once, and then 3,200 a second.
		{login("", address+user+"}"), `limits[1]: one IPv6 /48 can fill the 209715 keys of "u" with invented identities in about 1m2s`},
		{login("", address+user+", max_keys: 1000000}"), "1000000 keys of \"u\" with invented identities in about 5m9s"},
		{login("cost: 2, ", address+user+"}"), "in about 2m7s"},
		{login("", address+site+"}, "+user+"}"), ""},
		{login("", address+site+"}, "+user+", max_keys: 1200}"), "in about 59m0s"},
		{login("", address+site+"}, "+user+", max_keys: 1201}"), ""},
		{login("", "{name: s, by: network, ipv6_prefix: none, window: 20/m, charge: failure}, "+user+"}"), "can fill"},
		{login("preset: authentication, ", user+"}"), ""},
		{login("", "{name: u, by: identity.user, rate: 1/s}"), ""},
		{login("", "{name: u, by: identity.user, rate: 1/h}"), "can fill"},
		{login("", "{name: u, by: identity.user, concurrency: 2}"), ""},
		{"http: {routes: [{name: r, match: [/r], preset: authentication, limits: [" + user + "}]}, {name: q, match: [/q], use: [u]}]}", "can fill"},
		{"tcp: {no_defaults: true, limits: [{name: n, by: network, rate: 100/s}, " + user + "}]}", "in about 19s"},
		{"udp: {sessions: {}, limits: [{name: n, by: network, rate: 100/s}, " + site + ", for: unverified}, " + user + "}]}", "can fill"},
		{"http: {keys: {max: 10000, reserve: none}, routes: [{name: r, match: [/r], limits: [{name: l, by: address, rate: 1/s, max_keys: 9100}]}]}", "without max_keys only 300 keys"},
		{login("", "{name: l, by: address, rate: 1/s, max_keys: 100}"), `max_keys: "l" has only 100 keys`},
	} {
		wantWarning(t, c[0], c[1])
	}
}

func TestADenyListThatRefusesYourOwnHostsDrawsAWarning(t *testing.T) {
	file := filepath.Join(t.TempDir(), "level1.netset")
	if err := os.WriteFile(file, []byte("10.0.0.0/8\n192.0.2.0/24\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	files := fmt.Sprintf("deny_files: [%q]", file)
	for _, c := range [][2]string{
		{"http: {trusted_proxies: [10.0.0.1], " + files + "}", "http.deny_files: the deny list covers the trusted proxy 10.0.0.1"},
		{"tcp: {trusted_proxies: [10.0.0.0/24], deny_except: [10.0.0.0/25], " + files + "}", "trusted proxy 10.0.0.128"},
		{"http: {trusted_proxies: [10.0.0.1], deny_except: [10.0.0.0/24, 198.51.100.7], " + files + "}", ""},
		{"udp: {" + files + "}", "private range 10.0.0.0/8"},
		{"udp: {deny: ['fc00::/7']}", "udp.deny: the deny list covers the private range fc00::/7"},
		{"udp: {deny: [10.0.0.0/8], deny_except: [10.1.0.0/16]}", ""},
		{"udp: {deny: [10.1.2.3]}", ""},
		{"http: {deny_except: [10.0.0.1]}", `deny_except[0]: "10.0.0.1" has no effect, since no deny list`},
		{"http: {deny: [192.0.2.0/24], deny_except: [192.0.2.7, 198.51.100.7]}", "deny_except[1]"},
		{"http: {deny: [192.0.2.0/24], deny_except: ['64:ff9b::192.0.2.7']}", ""},
		{"http: {allow: [198.51.100.0/24], deny: [192.0.2.0/24], deny_except: [192.0.2.7]}", "the allow list refuses it"},
		{"http: {write_timeout: none}", "a client that never reads"},
	} {
		wantWarning(t, c[0], c[1])
	}
}

func TestRoomExceptionsAndTheWriteTimeoutArePrinted(t *testing.T) {
	_, out := review(t, `http:
  deny: [192.0.2.0/24]
  deny_except: [192.0.2.7]
  keys: {when_full: refuse}
  no_defaults: true
  limits: [{name: n, by: network, rate: 9/s, max_keys: 2048}]
  routes: [{name: r, match: [/r], write_timeout: 5s}]`)
	for _, want := range []string{"deny_except: 192.0.2.7", "write_timeout: 1m", "write_timeout: 5s", "max_keys: 2048", "at their worst: 8"} {
		if !strings.Contains(out, want) {
			t.Errorf("no %q in:\n%s", want, out)
		}
	}
}

func TestThePublishedPoliciesDrawNoWarning(t *testing.T) {
	const root = "../../../../"
	fenced, listFile := regexp.MustCompile("(?s)```yaml\n(.*?)```"), regexp.MustCompile(`(?m)^ *\w+_files:.*$`)
	for _, pattern := range []string{"README.md", "docs/*.md", "examples/*/*.yaml"} {
		paths, _ := filepath.Glob(root + pattern)
		paths = slices.DeleteFunc(paths, func(path string) bool { return filepath.Base(path) == "kubernetes.yaml" }) // a manifest
		if len(paths) == 0 {
			t.Errorf("nothing matches %s", pattern)
		}
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			text := string(data)
			if filepath.Ext(path) == ".yaml" {
				text = "```yaml\n" + text + "```"
			}
			for _, m := range fenced.FindAllStringSubmatch(text, -1) {
				r, _ := review(t, listFile.ReplaceAllString(strings.Replace(m[1], "version: 1", "", 1), ""))
				for _, w := range r.Warnings {
					if listFile.MatchString(m[1]) && strings.Contains(w.Setting, "deny_except") {
						continue // the list that it is an exception to has been left out
					}
					t.Errorf("%s: %s: %s", path, w.Setting, w.Problem)
				}
			}
		}
	}
}
