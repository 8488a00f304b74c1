package proxy

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/testkit/testprog"
)

// TestMain keeps the proxies' own state files out of the user's home.
func TestMain(m *testing.M) {
	dir := must(os.MkdirTemp("", "weir"))
	defer os.RemoveAll(dir)
	_ = os.Setenv("STATE_DIRECTORY", dir)
	m.Run()
}

const twoAMonth = "{limits: [{name: monthly, by: address, window: 2/30d}]}"

func TestAProxyKeepsItsStateByDefaultAndApartFromOthers(t *testing.T) {
	t.Setenv("STATE_DIRECTORY", t.TempDir())
	s := before(t, hello).with(t, twoAMonth)
	s.Listen = testprog.FreeAddr(t)
	first := start(t, s)
	first.expect(t, "GET /", 200)

	other := s
	other.Listen = testprog.FreeAddr(t)
	start(t, other).expect(t, "GET /", 200, 200, 429)

	if err := first.stop(); err != nil {
		t.Fatal(err)
	}
	second := start(t, s)
	second.expect(t, "GET /", 200, 429)
	if err := second.guard.Gate().SetLists(admission.Lists{Deny: []string{"127.0.0.0/8"}}); err != nil {
		t.Fatal(err)
	}
	_ = second.stop()
	start(t, s).expect(t, "GET /", 403)
}

func TestThePolicyChoosesTheProxysStateFile(t *testing.T) {
	own := t.TempDir()
	t.Setenv("STATE_DIRECTORY", own)
	for setting, afterRestart := range map[string]int{"kept.state": 429, "none": 200} {
		s := before(t, hello).with(t, twoAMonth+"\nstate_file: "+setting)
		s.Listen = testprog.FreeAddr(t)
		first := start(t, s)
		first.expect(t, "GET /", 200, 200, 429)
		_ = first.stop()
		start(t, s).expect(t, "GET /", afterRestart)
		if _, err := os.Stat(filepath.Join(filepath.Dir(s.Policy), setting)); (err == nil) != (setting != "none") {
			t.Errorf("%s, beside the policy: %v", setting, err)
		}
	}
	if files := must(os.ReadDir(own)); len(files) > 0 {
		t.Errorf("the proxy made %v", files)
	}
}

func TestWithNowhereToWriteAProxyRunsUnlessItsPolicyNeedsState(t *testing.T) {
	notADirectory := filepath.Join(t.TempDir(), "file")
	write(t, notADirectory, "")
	t.Setenv("STATE_DIRECTORY", notADirectory)
	s := before(t, hello)
	s.Listen = testprog.FreeAddr(t)
	if _, err := Listen(filled(s.with(t, twoAMonth))); err == nil || !strings.Contains(err.Error(), "state_file: none") {
		t.Errorf("a long window: %v", err)
	}
	start(t, s).expect(t, "GET /", 200)
}
