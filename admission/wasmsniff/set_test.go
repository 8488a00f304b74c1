package wasmsniff

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/weir/weir/admission"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var rejected = admission.Hint{Verdict: admission.Rejected}

func recognised(host, key string) admission.Hint {
	return admission.Hint{Verdict: admission.Recognised, Host: host, Key: key}
}

func newSet(tb testing.TB, cfg Config) *Set {
	tb.Helper()
	s, err := New(cfg)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { s.Close() })
	return s
}

func expect(tb testing.TB, s admission.Sniffer, first []byte, want admission.Hint) {
	tb.Helper()
	if got, err := s.Sniff(first); got != want || err != nil {
		tb.Errorf("Sniff of %d bytes = %+v, %v; want %+v", len(first), got, err, want)
	}
}

// saying returns a module that recognises everything, with its name as the key.
func saying(name string) Module {
	return Module{Name: name, File: "testdata/echo.wasm", Config: "\x04" + text(name)}
}

func digest(wasm []byte) string { return fmt.Sprintf("%x", sha256.Sum256(wasm)) }

func TestTheFirstModuleToAnswerWins(t *testing.T) {
	s := newSet(t, Config{Modules: []Module{WireGuard(), saying("second"), saying("third")}})
	expect(t, s, wireGuardMessage(1, 148), recognised("", "wireguard"))
	expect(t, s, []byte("other"), recognised("", "second"))

	s = newSet(t, Config{Modules: append(fixture("echo"), saying("later"))})
	expect(t, s, []byte{flagReject}, rejected)
	if hint, err := s.Sniff([]byte{0x80}); !errors.Is(err, errAnswer) {
		t.Errorf("a later module covered up a failure: %+v, %v", hint, err)
	}
}

func TestAModuleIsShownAtMostMaxSniffBytes(t *testing.T) {
	// The module has no room for all of this.
	huge := append([]byte{flagReject}, make([]byte, 1<<20)...)
	expect(t, newSet(t, Config{Modules: fixture("echo")}), huge, rejected)
}

func TestDirIsReadInOrderAfterModules(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "20-all.wasm"), readFile(t, "testdata/start.wasm"))
	writeFile(t, filepath.Join(dir, "10-vpn.wasm"), WireGuard().Wasm)
	writeFile(t, filepath.Join(dir, ".partial.wasm"), []byte("junk"))
	writeFile(t, filepath.Join(dir, "notes.txt"), []byte("junk"))
	cfg := Config{Modules: []Module{TLS()}, Dir: dir}
	s := newSet(t, cfg)
	expect(t, s, records(hello(serverName("a.example")), 512), recognised("a.example", "tls"))
	expect(t, s, wireGuardMessage(1, 148), recognised("", "wireguard"))
	expect(t, s, []byte("other"), rejected)

	if err := os.Remove(filepath.Join(dir, "20-all.wasm")); err != nil {
		t.Fatal(err)
	}
	if err := s.Update(cfg); err != nil {
		t.Fatal(err)
	}
	expect(t, s, []byte("other"), admission.Hint{})
}

func TestPinnedModulesLoad(t *testing.T) {
	s := newSet(t, Config{Modules: append([]Module{TLS()}, fixture("echo")...), Pins: map[string]string{
		"tls":  digest(TLS().Wasm),
		"echo": strings.ToUpper(digest(readFile(t, "testdata/echo.wasm"))),
	}})
	expect(t, s, []byte{flagReject}, rejected)
}

func TestAFailedUpdateKeepsThePreviousSet(t *testing.T) {
	good, echo := WireGuard(), readFile(t, "testdata/echo.wasm")
	after := func(m Module) Config { return Config{Modules: []Module{good, m}} }
	binary := func(wasm string) Config { return after(Module{Name: "x", Wasm: []byte(wasm)}) }
	edited := func(pairs ...string) Config { return binary(strings.NewReplacer(pairs...).Replace(string(echo))) }
	pinned := func(pins map[string]string) Config { return Config{Modules: []Module{good}, Pins: pins} }
	huge := filepath.Join(t.TempDir(), "huge.wasm")
	writeFile(t, huge, make([]byte, maxModuleSize+1))

	s := newSet(t, Config{Modules: []Module{saying("old")}})
	for _, tt := range []struct {
		cfg  Config
		want string
	}{
		{Config{}, "0 modules"},
		{Config{Modules: make([]Module, 65)}, "65 modules"},
		{Config{Fuel: -1}, "Config.Fuel: -1"},
		{Config{MaxMemory: 16}, "Config.MaxMemory: 16"},
		{Config{MaxMemory: 1 << 32}, "Config.MaxMemory: 4294967296"},
		{Config{Concurrency: -1}, "Config.Concurrency: -1"},
		{Config{Modules: []Module{good}, Dir: t.TempDir()}, "no .wasm files"},
		{Config{Dir: "absent"}, "Config.Dir"},
		{Config{Modules: fixture("echo"), MaxMemory: 64 << 10}, "raise MaxMemory"},
		{after(good), `two modules are named "wireguard"`},
		{after(Module{Wasm: echo}), "Config.Modules[1]: no name"},
		{after(Module{Name: "x"}), "either File or Wasm"},
		{after(Module{File: "x.wasm", Wasm: echo}), "either File or Wasm"},
		{after(Module{File: "absent.wasm"}), "absent.wasm"},
		{after(Module{File: "testdata"}), "want a regular file"},
		{after(Module{File: huge}), "over the limit of 8 MiB"},
		{after(Module{Name: "huge", Wasm: make([]byte, 8<<20+1)}), "larger than 8 MiB"},
		{after(Module{File: "tls.wat"}), "wat2wasm"},
		{after(Module{Name: "x", Wasm: echo, Config: strings.Repeat("x", 65537)}), "65537 bytes"},
		{pinned(map[string]string{}), "not listed"},
		{pinned(map[string]string{"wireguard": ""}), digest(good.Wasm)},
		{pinned(map[string]string{"wireguard": digest(echo)}), digest(good.Wasm)},
		{pinned(map[string]string{"wireguard": digest(good.Wasm), "gone": digest(echo)}), `Config.Pins["gone"]: no such module`},
		{binary(string(echo[:len(echo)/2])), "ends too soon"},
		{edited(versionSection, ""), "0 custom sections"},
		{edited(versionSection, versionSection+versionSection), "2 custom sections"},
		{edited("abi\x00\x00\x01", "abi\x00\x00\x02"), "ABI version 0.2"},
		{edited(versionSection, "\x00\x0e\x0cwayhouse.abi\x00"), "has 1 bytes"},
		{edited("memory", "MEMORY"), "export its memory"},
		{edited("sniff", "SNIFF"), "export sniff"},
		{edited("sniff", "alloc", "alloc", "sniff"), "export alloc"},
		{edited("\x42\x20\x86", "\x41\x20\x86"), "type mismatch"},
		{binary(string(echo) + "\x0b\x08\x01\x00\x41\x7f\x0b\x02hi"), "cannot start"}, // data past memory
	} {
		if err := s.Update(tt.cfg); err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Fatalf("got %v, want an error with %q", err, tt.want)
		}
		expect(t, s, wireGuardMessage(1, 148), recognised("", "old"))
	}
}

func TestLoadingNeitherChangesNorKeepsTheConfig(t *testing.T) {
	cfg := Config{Modules: append([]Module{WireGuard()}, fixture("echo")...)}
	s := newSet(t, cfg)
	if m := cfg.Modules[1]; m.Name != "" || m.Wasm != nil || !bytes.Equal(cfg.Modules[0].Wasm, WireGuard().Wasm) {
		t.Error("New changed its argument")
	}
	clear(cfg.Modules[0].Wasm)
	expect(t, s, wireGuardMessage(1, 148), recognised("", "wireguard"))
}

func TestUpdateAndCloseUnderCalls(t *testing.T) {
	s := newSet(t, Config{Modules: []Module{saying("a")}})
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for {
				hint, err := s.Sniff([]byte("x"))
				if errors.Is(err, ErrClosed) {
					return
				}
				if hint.Key != "a" && hint.Key != "b" {
					t.Errorf("got %+v, %v", hint, err)
					return
				}
			}
		})
	}
	for _, name := range strings.Split("bababababa", "") {
		if err := s.Update(Config{Modules: []Module{TLS(), saying(name)}}); err != nil {
			t.Error(err)
		}
		expect(t, s, nil, recognised("", name))
	}
	if err := errors.Join(s.Close(), s.Close()); err != nil {
		t.Error(err)
	}
	wg.Wait()
	if err := s.Update(Config{Modules: []Module{TLS()}}); !errors.Is(err, ErrClosed) {
		t.Errorf("Update after Close: %v", err)
	}
}

// FuzzModule checks that whatever loads also ends, and ends alike every time.
func FuzzModule(f *testing.F) {
	f.Add(WireGuard().Wasm, wireGuardMessage(1, 148))
	f.Add(readFile(f, "testdata/start.wasm"), []byte{})
	f.Add(readFile(f, "testdata/echo.wasm"), []byte("\x02\x01\x00a"))
	f.Add(readFile(f, "testdata/hostile.wasm"), trick(tree, 64))
	f.Fuzz(func(t *testing.T, wasm, first []byte) {
		s, err := New(Config{Modules: []Module{{Name: "x", Wasm: wasm}}, Fuel: 100_000})
		if err != nil {
			return
		}
		defer s.Close()
		hint, err := s.Sniff(first)
		if err != nil && !errors.Is(err, errFuel) && !errors.Is(err, errTrap) && !errors.Is(err, errAnswer) {
			t.Errorf("an error of no known kind: %v", err)
		}
		if again, errAgain := s.Sniff(first); again != hint || fmt.Sprint(errAgain) != fmt.Sprint(err) {
			t.Errorf("first %+v, %v; then %+v, %v", hint, err, again, errAgain)
		}
	})
}
