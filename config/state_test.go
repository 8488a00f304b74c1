package config_test

import (
	"log"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/config"
	"github.com/weir/weir/httpguard"
)

func Example_stateFile() {
	policy, err := config.Load("weir.yaml")
	if err != nil {
		log.Fatal(err)
	}
	state, err := admission.OpenState(policy.StateFile)
	if err != nil {
		log.Fatal(err)
	}
	defer state.Close()
	guard, err := httpguard.New(policy.HTTP, admission.WithState(state))
	if err == nil {
		err = httpguard.Harden(&http.Server{Addr: "127.0.0.1:8080", Handler: guard.Wrap(http.NotFoundHandler())}).ListenAndServe()
	}
	log.Print(err)
}

func TestWhatNeedsAStateFile(t *testing.T) {
	limit := func(settings string) string { return "http: {limits: [{name: l, " + settings + "}]}" }
	const add = `add the top-level line "state_file: weir.state", or "state_file: none"`
	for text, want := range map[string]string{
		limit("by: address, window: 5/d"):                                "",
		limit("by: address, window: 5/25h"):                              ":2: http.limits[0].window: each restart would give everybody a fresh 5/25h; " + add,
		limit("by: global, rate: 5/7d"):                                  "limits[0].rate: each restart",
		limit("by: identity.k, window: 5/h, plans: {p: {window: 9/7d}}"): "limits[0].plans.p.window: each restart",
		limit("by: address, window: 5/7d, scope: shared"):                "",
		limit("by: address, window: 5/7d") + "\nstate_file: none":        "",
		limit("by: address, window: 5/7d") + "\nstate_file: s":           "",
		"tcp: {limits: [{name: l, by: address, window: 5/7d}]}":          add,
		"state_file: off":    `:2: state_file: "off": want a path`,
		`state_file: ""`:     "want a path",
		"state_file: ~/weir": "not expanded",
	} {
		dir := t.TempDir()
		_, err := config.Parse(filepath.Join(dir, "p.yaml"), []byte("version: 1\n"+text))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s:\ngot  %v\nwant %q", text, err, want)
		}
		if files, _ := os.ReadDir(dir); len(files) > 0 {
			t.Errorf("%s: reading the policy made %v", text, files)
		}
	}
}

func TestAPolicysStateFileIsNeverIgnored(t *testing.T) {
	check := func(err error, want string) {
		t.Helper()
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want %q", err, want)
		}
	}
	dir, quiet := t.TempDir(), slog.New(slog.DiscardHandler)
	path := filepath.Join(dir, "weir.yaml")
	setStateFile := func(name string) { check(os.WriteFile(path, []byte("version: 1\nstate_file: "+name), 0o600), "") }
	setStateFile("one")
	policy, err := config.Load(path)
	check(err, "")
	_, err = httpguard.New(policy.HTTP)
	check(err, "admission.WithState")

	for _, overrides := range []config.Overrides{{Shadow: true}, {}} {
		setStateFile("one")
		state, err := admission.OpenState(policy.StateFile)
		check(err, "")
		guard, err := httpguard.New(policy.HTTP, admission.WithState(state), overrides.Option())
		check(err, "")
		watcher, err := config.Watch(config.Watched{Path: path, HTTP: guard, Overrides: overrides, Logger: quiet})
		check(err, "")
		if on := guard.Gate().Shadowed(""); on != overrides.Shadow {
			t.Errorf("the kill switch is %t, and its override %t", on, overrides.Shadow)
		}
		for _, other := range []string{"two", "none"} {
			setStateFile(other)
			check(watcher.Reload("test"), "kept in "+filepath.Join(dir, "one")+"; only a restart")
		}
		watcher.Close()
		check(state.Close(), "")
	}
}
