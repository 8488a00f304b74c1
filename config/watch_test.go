package config_test

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/config"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/policyfile"
	"github.com/weir/weir/tcpguard"
	"github.com/weir/weir/udpguard"
)

// A rig is three guards and a watcher of one directory, on a fake clock.
type rig struct {
	*testing.T
	config.Watched
	dir     string
	log     logLines
	watcher *config.Watcher
}

// logLines hands each line from the watcher's goroutine to the test's.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func inRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, dir: t.TempDir(), log: make(logLines, 100)}
		r.Path, r.Logger = r.at("weir.yaml"), slog.New(slog.NewTextHandler(r.log, nil))
		test(r)
	})
}

func (r *rig) at(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) write(name, text string) {
	r.Helper()
	r.must(os.MkdirAll(filepath.Dir(r.at(name)), 0o755))
	write(r, r.at(name), text)
}

func (r *rig) start() {
	r.Helper()
	opts := []admission.Option{r.Overrides.Option(), admission.WithLogger(slog.New(slog.DiscardHandler))}
	var errs [4]error
	r.HTTP, errs[0] = httpguard.New(httpguard.Config{}, opts...)
	r.UDP, errs[1] = udpguard.New(udpguard.Config{}, opts...)
	r.TCP, errs[2] = tcpguard.New(tcpguard.Config{}, opts...)
	r.watcher, errs[3] = config.Watch(r.Watched)
	r.must(errors.Join(errs[:]...))
	r.Cleanup(r.watcher.Close)
}

// wait lets time pass, and returns what was logged meanwhile.
func (r *rig) wait(d time.Duration) (log string) {
	time.Sleep(d)
	synctest.Wait()
	for len(r.log) > 0 {
		log += <-r.log
	}
	return log
}

func (r *rig) settle() string { return r.wait(2 * time.Second) }

func (r *rig) get(peer string, header ...string) int {
	req, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	req.RemoteAddr, req.Header["X-Forwarded-For"] = peer+":1", header
	r.HTTP.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, req)
	return w.Code
}

func (r *rig) wantStatus(peer string, want int) {
	r.Helper()
	if got := r.get(peer); got != want {
		r.Errorf("%s got %d, want %d", peer, got, want)
	}
}

// wantCount checks that every guard has the limit of hourly(n).
func (r *rig) wantCount(n int) {
	r.Helper()
	for _, gate := range []*admission.Gate{r.HTTP.Gate(), r.UDP.Gate(), r.TCP.Gate()} {
		if got := gate.Policy().Limits[0].Window.Count; got != n {
			r.Errorf("%s allows %d, want %d", gate.Name(), got, n)
		}
	}
}

func (r *rig) wantIn(text string, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			r.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

// hourly returns a policy whose last line is in the tcp section.
func hourly(n int) string {
	return fmt.Sprintf("version: 1\nhttp: &all\n  limits: [{name: hourly, by: address, window: %d/h}]\nudp: *all\ntcp:\n  <<: *all\n", n)
}

const listed = "version: 1\nhttp: {deny_files: [drop.txt]}\n"

func TestAChangeReachesEveryGuardAndKeepsWhatWasSpent(t *testing.T) {
	inRig(t, func(r *rig) {
		r.write("weir.yaml", hourly(10))
		r.start()
		r.wantCount(10)
		for range 5 {
			r.wantStatus("192.0.2.1", 200)
		}
		if log := r.wait(time.Minute); log != "" {
			r.Errorf("nothing changed, but: %s", log)
		}
		r.write("weir.yaml", hourly(3))
		r.wantIn(r.settle(), "weir: reloaded", "actor=watcher", "http.limits[hourly].window: 10/h -> 3/h")
		r.wantCount(3)
		r.wantStatus("192.0.2.1", 429)
	})
}

func TestAFileThatIsRenamedIntoPlaceOrComesBackIsSeen(t *testing.T) {
	inRig(t, func(r *rig) {
		r.write("weir.yaml", hourly(1))
		r.start()
		old, err := os.Stat(r.Path)
		r.must(err)
		r.write("next", hourly(2)) // of the same size and time, as from a build system
		r.must(os.Chtimes(r.at("next"), old.ModTime(), old.ModTime()))
		r.must(os.Rename(r.at("next"), r.Path))
		r.settle()
		r.wantCount(2)

		r.must(os.Remove(r.Path))
		r.wantIn(r.settle(), "reload failed")
		r.wantCount(2)
		r.write("weir.yaml", hourly(3))
		r.settle()
		r.wantCount(3)
	})
}

func TestAKubernetesSymlinkSwapIsSeen(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("symbolic links need privileges")
	}
	inRig(t, func(r *rig) {
		publish := func(n int) {
			dir := fmt.Sprint("..", n)
			r.write(dir+"/weir.yaml", hourly(n)+"  deny_files: [drop.txt]")
			r.write(dir+"/drop.txt", fmt.Sprint("192.0.2.", n))
			r.must(os.Symlink(dir, r.at("..data_tmp")))
			r.must(os.Rename(r.at("..data_tmp"), r.at("..data")))
			r.must(os.RemoveAll(r.at(fmt.Sprint("..", n-1))))
		}
		publish(1)
		r.must(os.Symlink("..data/weir.yaml", r.Path))
		r.must(os.Symlink("..data/drop.txt", r.at("drop.txt")))
		r.start()
		for n := 2; n <= 4; n++ {
			publish(n)
			r.settle()
			r.wantCount(n)
			if _, d := r.TCP.Gate().Admit(admission.Request{Addr: netip.AddrFrom4([4]byte{192, 0, 2, byte(n)})}); d.Reason != admission.Denied {
				r.Errorf("list %d is not in force", n)
			}
		}
	})
}

func TestAChangeThatOneGuardRefusesReachesNone(t *testing.T) {
	for _, fault := range []string{"countries: {deny: [AQ]}", "max_pending: many"} { // the first is valid, given a database
		inRig(t, func(r *rig) {
			r.write("weir.yaml", hourly(1))
			r.start()
			r.wantStatus("192.0.2.1", 200)
			r.write("weir.yaml", strings.Replace(hourly(9), "hourly", "renamed", 1)+"  "+fault)
			log := r.wait(2 * time.Minute)
			r.wantIn(log, "level=ERROR", "weir.yaml:7: tcp.")
			r.wantIn(fmt.Sprint(r.watcher.Err()), "weir.yaml:7: tcp.")
			if strings.Count(log, "\n") != 1 {
				r.Errorf("want one report, got:\n%s", log)
			}
			r.wantCount(1)
			r.wantStatus("192.0.2.1", 429)

			r.write("weir.yaml", hourly(2))
			r.settle()
			r.must(r.watcher.Err())
			r.wantCount(2)
		})
	}
}

func TestAFileIsNotReadWhileItIsBeingWritten(t *testing.T) {
	inRig(t, func(r *rig) {
		r.write("weir.yaml", hourly(1))
		r.start()
		f, err := os.Create(r.Path)
		r.must(err)
		// Many beginnings of the file are valid policies.
		for line := range strings.Lines(hourly(2)) {
			_, err = f.WriteString(line)
			r.must(err)
			r.wait(400 * time.Millisecond)
			if runtime.GOOS == "linux" {
				r.wait(time.Minute) // a stalled download
			}
			r.wantCount(1)
		}
		if runtime.GOOS == "linux" {
			r.wantIn(fmt.Sprint(r.watcher.Err()), "its writer has not closed it")
		}
		r.must(f.Close())
		r.settle()
		r.wantCount(2)
	})
}

func TestAListThatNeverStopsGrowingIsReadAllTheSame(t *testing.T) {
	inRig(t, func(r *rig) {
		r.write("weir.yaml", listed)
		list := "192.0.2.1\n"
		r.write("drop.txt", list)
		r.start()
		for i := range 120 {
			list += fmt.Sprintln("198.51.100." + fmt.Sprint(i))
			r.write("drop.txt", list)
			r.wait(301 * time.Millisecond)
		}
		r.wantStatus("198.51.100.0", 403)
	})
}

func TestABadListLeavesTheLastGoodOneInForce(t *testing.T) {
	for _, literal := range []bool{false, true} {
		inRig(t, func(r *rig) {
			if r.write("weir.yaml", listed); literal {
				r.Path, r.Literal = "", new(config.File)
				r.Literal.HTTP.DenyFiles = []string{r.at("drop.txt")}
			}
			r.write("drop.txt", "192.0.2.1")
			r.start()
			for _, bad := range []string{"", "<html>502</html>", "192.0.2.2\n192.0.2.9-192.0.2.3"} {
				r.write("drop.txt", bad)
				r.wantIn(r.settle(), "reload failed", "http.deny_files[0]", "drop.txt")
				r.wantStatus("192.0.2.1", 403)
				r.wantStatus("192.0.2.2", 200)
			}
			r.write("drop.txt", "192.0.2.2")
			r.wantIn(r.settle(), "weir: reloaded", "drop.txt")
			r.wantStatus("192.0.2.1", 200)
			r.wantStatus("192.0.2.2", 403)
		})
	}
}

func TestAListThatArrivesAfterItsPolicyCompletesIt(t *testing.T) {
	inRig(t, func(r *rig) {
		r.write("weir.yaml", "version: 1")
		r.start()
		r.write("weir.yaml", listed)
		r.wantIn(r.settle(), "reload failed")
		r.write("drop.txt", "192.0.2.1")
		r.settle()
		r.wantStatus("192.0.2.1", 403)
	})
}

func TestOverridesOutliveReloads(t *testing.T) {
	inRig(t, func(r *rig) {
		r.Overrides = config.Overrides{TrustedProxies: []string{"10.0.0.1"}, Shadow: true}
		r.write("weir.yaml", "version: 1")
		r.start()
		r.write("weir.yaml", "version: 1\nhttp: {mode: enforce, trusted_proxies: [10.9.9.9], deny: [192.0.2.1]}")
		if log := r.settle(); !strings.Contains(log, "http.deny: changed") || strings.Contains(log, "192.0.2.1") {
			r.Errorf("want the list named, and no address: %s", log)
		}
		if r.get("10.0.0.1", "192.0.2.1") != 200 {
			r.Error("the kill switch was lost")
		}
		r.must(r.HTTP.Gate().SetShadow("", false))
		if r.get("10.0.0.1", "192.0.2.1") != 403 || r.get("10.9.9.9", "192.0.2.1") != 200 {
			r.Error("the proxies were lost")
		}
	})
}

func TestOtherFilesReloadApartFromThePolicyAndFailuresAreRetried(t *testing.T) {
	inRig(t, func(r *rig) {
		var calls atomic.Int32
		r.Files = map[string]func() error{r.at("geo.mmdb"): func() error {
			if calls.Add(1) == 1 {
				return errors.New("too many open files")
			}
			return nil
		}}
		r.write("weir.yaml", hourly(1))
		r.start()
		r.settle()
		r.write("geo.mmdb", "data")
		r.write("weir.yaml", hourly(2))
		r.wantIn(r.settle(), "too many open files")
		r.wantCount(2)
		r.wantIn(r.wait(2*time.Minute), "weir: reloaded", "geo.mmdb")
		if r.must(r.watcher.Err()); calls.Load() != 2 {
			r.Errorf("%d reloads, want 2", calls.Load())
		}
	})
}

func TestReloadActsAtOnceAndSaysWhoAsked(t *testing.T) {
	inRig(t, func(r *rig) {
		r.write("weir.yaml", hourly(1))
		r.start()
		r.write("weir.yaml", hourly(2))
		r.must(r.watcher.Reload("deploy-bot"))
		r.wantCount(2)
		if log := r.settle(); strings.Count(log, "\n") != 1 || !strings.Contains(log, "actor=deploy-bot") {
			r.Errorf("want one line with the actor, got:\n%s", log)
		}
		r.write("weir.yaml", "version: 2")
		if f, ok := errors.AsType[*policyfile.Fault](r.watcher.Reload("deploy-bot")); !ok || f.Setting != "version" {
			r.Errorf("got %v", f)
		}
		r.watcher.Close()
		r.write("weir.yaml", hourly(3))
		r.wantIn(fmt.Sprint(r.watcher.Reload("late")), "closed")
		r.settle()
		r.wantCount(2)
	})
}

func TestReloadsUnderLoadNeitherForgiveNorMixVersions(t *testing.T) {
	// Each version denies the client that it sees through the proxy, or else the
	// proxy itself. A mix of the two would admit the request.
	const limit = "version: 1\nhttp:\n  limits: [{name: a, by: address, window: 100/h}]\n"
	versions := []string{limit + "  trusted_proxies: [10.0.0.1]\n  deny: [192.0.2.1]", limit + "  deny: [10.0.0.1]"}
	inRig(t, func(r *rig) {
		r.write("weir.yaml", versions[0])
		r.start()
		var admitted, mixed atomic.Int32
		var done atomic.Bool
		var clients sync.WaitGroup
		for range 3 {
			clients.Go(func() {
				for i := 0; i < 100 || !done.Load(); i++ {
					if r.get("203.0.113.1") == 200 {
						admitted.Add(1)
					}
					if r.get("10.0.0.1", "192.0.2.1") != 403 {
						mixed.Add(1)
					}
					runtime.Gosched()
				}
			})
		}
		for i := range 50 {
			r.write("weir.yaml", versions[i%2])
			if err := r.watcher.Reload("test"); err != nil {
				r.Error(err)
			}
		}
		done.Store(true)
		if clients.Wait(); admitted.Load() != 100 || mixed.Load() != 0 {
			r.Errorf("%d admitted, want 100; %d saw a mix", admitted.Load(), mixed.Load())
		}
	})
}

func TestWatchRefusesWhatItCannotKeep(t *testing.T) {
	web, err := httpguard.New(httpguard.Config{})
	if err != nil {
		t.Fatal(err)
	}
	for want, c := range map[string]config.Watched{
		"set Path or Literal":   {HTTP: web},
		"no guard":              {Path: "testdata/weir.yaml"},
		"both Path and Literal": {HTTP: web, Path: "testdata/weir.yaml", Literal: &config.File{}},
		"is nil":                {Files: map[string]func() error{"geo.mmdb": nil}},
		"missing.yaml":          {HTTP: web, Path: "testdata/missing.yaml"},
		"WithGeo":               {HTTP: web, Path: "testdata/v1.yaml"},
	} {
		if _, err := config.Watch(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAChangeJustBeforeARetryIsLeftToSettle(t *testing.T) {
	for pause := 28 * time.Second; pause < 31*time.Second; pause += 500 * time.Millisecond {
		inRig(t, func(r *rig) {
			r.write("weir.yaml", hourly(1))
			r.start()
			r.write("weir.yaml", "bad")
			r.wantIn(r.wait(1250*time.Millisecond), "reload failed")
			r.wait(pause)
			for n := 2; n < 6; n++ {
				r.write("weir.yaml", hourly(n)+strings.Repeat("\n", n))
				r.wait(500 * time.Millisecond)
				r.wantCount(1)
			}
			r.settle()
			r.wantCount(5)
		})
	}
}

func TestWatchTurnsOnTheKillSwitchOfGuardsMadeWithoutIt(t *testing.T) {
	inRig(t, func(r *rig) {
		r.write("weir.yaml", hourly(1))
		r.start()
		r.Overrides.Shadow = true
		watcher, err := config.Watch(r.Watched)
		r.must(err)
		defer watcher.Close()
		for _, gate := range []*admission.Gate{r.HTTP.Gate(), r.UDP.Gate(), r.TCP.Gate()} {
			if !gate.Shadowed("") {
				r.Errorf("%s is not shadowed", gate.Name())
			}
		}
	})
}

func TestErrDoesNotWaitForAReload(t *testing.T) {
	inRig(t, func(r *rig) {
		release := make(chan struct{})
		r.Files = map[string]func() error{r.at("geo.mmdb"): func() error { <-release; return nil }}
		r.write("weir.yaml", hourly(1))
		r.start()
		r.write("geo.mmdb", "data")
		r.settle()
		r.must(r.watcher.Err())
		close(release)
	})
}

func TestTurningSessionsOnIsLogged(t *testing.T) {
	inRig(t, func(r *rig) {
		r.write("weir.yaml", "version: 1")
		r.start()
		r.write("weir.yaml", "version: 1\nudp: {sessions: {}}")
		r.wantIn(r.settle(), "udp.sessions: unset -> {}")
	})
}
