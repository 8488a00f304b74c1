package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir/config"
)

func TestASlipIsAnErrorThatNamesItsCause(t *testing.T) {
	limit := func(settings string) string {
		return "http: {limits: [{name: l, by: identity.key, rate: 1/s, " + settings + "}]}"
	}
	for text, want := range map[string]string{
		"http: {allow: []}":                                      "http.allow: [] could mean everybody or nobody",
		"udp: {allow: []}":                                       "udp.allow: [] could",
		"tcp: {allow_files: []}":                                 "tcp.allow_files: [] could",
		"grpc: {countries: {allow: []}}":                         "grpc.countries.allow: [] could",
		"http: {routes: [{name: r, match: [/r], allow: []}]}":    "http.routes[0].allow: [] could",
		"grpc: {routes: [{name: r, match: [/s.S/], allow: []}]}": "grpc.routes[0].allow: [] could",
		"udp: {operations: [{name: r, allow: []}]}":              "udp.operations[0].allow: [] could",
		"http: {routes: [{name: r, match: []}]}":                 "http.routes[0].match: [] could",
		"udp: {operations: [{name: r, match: []}]}":              "udp.operations[0].match: [] could",
		"udp: {operations: []}":                                  "udp.operations: [] could",
		"tcp: {first_bytes: []}":                                 "tcp.first_bytes: [] could",

		"http: {routes: [{preset: health, match: [/h], cache_status: no}]}": "false has no effect",
		"udp: {sessions: {}, operations: [{name: r, first: []}]}":           "first: [] could",

		limit("concurrency: 0"):                                `concurrency: "0": could mean`,
		limit("burst: 0"):                                      `burst: "0": could mean`,
		limit("wait: 1s, max_waiting: 0"):                      `max_waiting: "0": could mean`,
		limit("concurrency: 2, plans: {a: {concurrency: 0}}"):  `concurrency: "0": could mean`,
		"http: {routes: [{name: r, match: [/r], cost: 0}]}":    `cost: "0": could mean`,
		"grpc: {routes: [{name: r, match: [/s.S/], cost: 0}]}": `cost: "0": could mean`,
		"udp: {operations: [{name: r, cost: 0}]}":              `cost: "0": could mean`,

		"```yaml\nhttp: {}\n```":                               ":2: this is a Markdown fence",
		"http:\n\u00a0\u00a0mode: shadow":                      ":3: column 1 has a non-breaking or invisible space (U+00A0)",
		"http: {routes: [{name: r, match: [/login\u200b]}]}":   "(U+200B)",
		"http:\n  deny_files:\n    - cdn.json #select=edge":    ":4: after a space, # starts a comment",
		"http: {} # a\u00a0remark\n# - cdn.json #select=edge ": "<nil>",
		"http: {allow: [10.0.0.1], allow_files: [], deny: []}": "<nil>",
	} {
		_, err := config.Parse("weir.yaml", []byte("version: 1\n"+text))
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "\n") {
			t.Errorf("%s:\ngot  %s\nwant %s", text, got, want)
		}
	}
}
