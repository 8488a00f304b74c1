package review

import (
	"strings"
	"testing"
)

func TestMeteringWarnings(t *testing.T) {
	route := func(limit string) string {
		return "http: {routes: [{name: r, match: [/r], limits: [{name: l, " + limit + "}]}]}"
	}
	for text, want := range map[string]string{
		route("by: address, window: 50/d"):                                                     "set a top-level state_file",
		route("by: address, window: 50/d") + "\nstate_file: none":                              "",
		route("by: address, window: 50/month, kind: calendar, scope: shared"):                  "",
		route("by: address, rate: 10MiB/s, unit: bytes"):                                       "",
		"http: {identities: {key: {bearer: true}}}":                                            "no limit is by identity.key",
		"http: {no_defaults: true, limits: [{name: l, by: network, rate: 9/s, unit: tokens}]}": "no guard-wide limit is by address or network",
	} {
		r, _ := review(t, text)
		if len(r.Warnings) != min(len(want), 1) || want != "" && (r.Warnings[0].Line != 2 || !strings.Contains(r.Warnings[0].Error(), want)) {
			t.Errorf("%s:\ngot  %v\nwant %q", text, r.Warnings, want)
		}
	}
}

func TestWhatMeteringNeedsOfTheProgram(t *testing.T) {
	_, got := review(t, `http:
  identities: {key: {bearer: true}}
  limits: [{name: l, by: identity.key+identity.org, rate: 9/s, unit: tokens, await_plan: true, plans: {own: {rate: none}}}]`)
	for text, want := range map[string]bool{`named "org"`: true, `named "key"`: false, `Spend or Settle for the unit "tokens"`: true,
		"identities.key.bearer: true": true, "plan own rate: none": true} {
		if strings.Contains(got, text) != want {
			t.Errorf("%q: want %t in:\n%s", text, want, got)
		}
	}
}
