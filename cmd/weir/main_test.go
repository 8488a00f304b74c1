package main

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/cmd/weir/internal/replay"
)

func weir(t *testing.T, stdin string, args ...string) (status int, stdout, stderr string) {
	t.Helper()
	t.Setenv("WEIR_SHADOW", "")
	var out, errs strings.Builder
	status = console{strings.NewReader(stdin), &out, &errs}.run(args)
	return status, out.String(), errs.String()
}

func file(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func report(t *testing.T, stdin string, args ...string) (r replay.Report) {
	t.Helper()
	status, out, errs := weir(t, stdin, append([]string{"replay", "--json"}, args...)...)
	if err := json.Unmarshal([]byte(out), &r); status != 0 || err != nil || errs != "" {
		t.Fatalf("status %d, %v: %s%s", status, err, out, errs)
	}
	return r
}

const (
	policy = "testdata/weir.yaml"
	login  = `10.0.0.1 - - [10/Oct/2025:13:55:36 +0000] "POST /login HTTP/1.1" 401 5 "-" "-" "192.0.2.1"` + "\n"
)

func TestTheExitStatusAndTheMessageSayWhatHappened(t *testing.T) {
	bad, shadowed, log := file(t, "version: 1\nhttp: {mod: shadow}"), file(t, "version: 1\nhttp: {mode: shadow}"), file(t, login)
	for _, c := range []struct {
		args     []string
		status   int
		out, err string
	}{
		{[]string{"check", policy}, 0, "weir.yaml: valid\n", ""},
		{[]string{"check", shadowed}, 0, ":2: warning: http.mode", ""},
		{[]string{"check", shadowed, "--strict"}, 1, "valid, with 1 warning", "--strict is set"},
		{[]string{"check", bad}, 1, "", `:2: http: "mod": unknown key; did you mean mode?`},
		{[]string{"check", "--", "-missing"}, 1, "", "-missing"},
		{[]string{"replay", log, "--policy", policy}, 0, "99.9% of clients", ""},
		{[]string{"replay", "--policy", policy}, 1, "", "standard input: the log is empty"},
		{[]string{"replay", "--policy", policy, policy}, 1, "the first is testdata/weir.yaml:1", "no line could be read"},
		{[]string{"replay", "--policy", bad, log}, 1, "", "did you mean"},
		{[]string{"replay", "--policy", policy, "missing.log"}, 1, "", "missing.log"},
		{[]string{"replay", "--policy", policy, "--geo", log, log}, 1, "", "geo: "},
		{[]string{"replay", "--policy", policy, log, log}, 2, "", "named twice"},
		{[]string{"replay", "--policy", policy, policy, "./" + policy}, 2, "", "named twice"},
		{[]string{"replay", "--policy", policy, "-", log, "-"}, 2, "", "named twice"},
		{[]string{"replay", "--policy", policy, "testdata"}, 1, "", "name the logs in it"},
		{[]string{"replay", log}, 2, "", "needs --policy"},
		{[]string{"replay", "--jsno"}, 2, "", "-jsno"},
		{[]string{"replay", "-h"}, 0, "-geo file", ""},
		{[]string{"--version"}, 0, " go1.", ""},
		{[]string{"check"}, 2, "", "one policy file"},
		{[]string{"--help"}, 0, "Usage", ""},
		{[]string{"chek"}, 2, "", "want proxy, check or replay"},
		{nil, 2, "", "Usage"},
	} {
		status, out, errs := weir(t, "", c.args...)
		if status != c.status || !strings.Contains(out, c.out) || !strings.Contains(errs, c.err) || (c.out == "") != (out == "") || (c.err == "") != (errs == "") {
			t.Errorf("%q: status %d\nout: %s\nerr: %s", c.args, status, out, errs)
		}
	}
}

func TestReplayJoinsFilesAndStandardInput(t *testing.T) {
	_, out, _ := weir(t, strings.Repeat(login, 3), "replay", "--json", "--policy", policy, file(t, login), "-")
	var got map[string]any
	if err := json.Unmarshal([]byte(out), &got); err != nil || got["requests"] != 4.0 || got["refused"] != 2.0 {
		t.Errorf("%v: %s", err, out)
	}
}

func TestReplayTakesTrustedProxiesFromTheEnvironment(t *testing.T) {
	log := login + strings.Replace(login, "192.0.2.1", "192.0.2.2", 1)
	if r := report(t, log, "--policy", policy); r.GuardWide.Clients != 1 || !strings.Contains(strings.Join(r.Notes, ""), "trusted_proxies") {
		t.Errorf("without: %+v", r)
	}
	t.Setenv("WEIR_TRUSTED_PROXIES", "10.0.0.1")
	if r := report(t, log, "--policy", policy); r.GuardWide.Clients != 2 {
		t.Errorf("with: %+v", r)
	}
}

func TestProgressIsShownAndThenCleared(t *testing.T) {
	f, err := os.Open(file(t, strings.Repeat("x", 2<<20)))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	var terminal strings.Builder
	meter := progress{terminal: &terminal}
	if _, err := io.ReadFull(meter.track(f), make([]byte, 1<<20)); err != nil || isTerminal(f) {
		t.Fatal(err, isTerminal(f))
	}
	meter.clear()
	if want := "\rreplaying: 1.0 MiB (50%)\r" + strings.Repeat(" ", 24) + "\r"; terminal.String() != want {
		t.Errorf("got %q", &terminal)
	}
}
