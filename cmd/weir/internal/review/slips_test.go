package review

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSlipsAndHiddenPlansDrawAWarning(t *testing.T) {
	match := func(pattern string) string { return fmt.Sprintf("http: {routes: [{name: r, match: [%q]}]}", pattern) }
	plan := func(terms string) string {
		return "http: {routes: [{name: r, match: [/r], limits: [{name: k, by: identity.key, rate: 9/s, " + terms + "}]}]}"
	}
	for policy, want := range map[string]string{
		match("POST api/login"):       `write "POST /api/login"`,
		match("v1.0/login"):           "read as a host",
		match("PSOT /login"):          "no known method",
		match("api.example.com/{$}"):  "",
		match("GET /a/{id}/{any...}"): "",

		plan("plans: {pro: {rate: 1000/s}}"):                     `plans.pro: 1000/s is more than the 200/s that "address" allows`,
		plan("concurrency: 9, plans: {pro: {concurrency: 600}}"): "600 in flight",
		plan("ceiling: {rate: 300/s}"):                           "ceiling: 300/s",
		plan("plans: {pro: {rate: 200/s}}"):                      "",
	} {
		r, _ := review(t, policy)
		if got := fmt.Sprint(r.Warnings); len(r.Warnings) != min(len(want), 1) || want != "" && !strings.Contains(r.Warnings[0].Error(), want) {
			t.Errorf("%s:\ngot  %v\nwant %s", policy, got, want)
		}
	}
}

func TestListFilesAreCounted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "meta.json")
	if err := os.WriteFile(path, []byte(`{"hooks":["192.0.2.1","192.0.2.9"],"runners":["198.51.100.0/24"]}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		policy, want string
		warnings     int
	}{
		{"deny_files: ['%s']", `entries: 3 (2 in "hooks", 1 in "runners")`, 0},
		{"allow_files: ['%s']", "add #select=KEY", 1},
		{"allow_files: ['%s#select=none#may_be_empty']", "everybody is refused", 1},
		{"client_header: X-Real-IP\n  trusted_proxy_files: ['%s#select=hooks']", `entries: 2 (2 in "hooks")`, 0},
	} {
		r, got := review(t, "http:\n  "+fmt.Sprintf(c.policy, path))
		if !strings.Contains(got, c.want) || len(r.Warnings) != c.warnings {
			t.Errorf("want %q and %d warnings in:\n%s", c.want, c.warnings, got)
		}
	}
}
