package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/config/internal/filewatch"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/tcpguard"
	"github.com/weir/weir/udpguard"
	"github.com/weir/weir/udpguard/dnslimit"
)

const (
	// interval is the time between looks. A change is read once two agree.
	interval = 500 * time.Millisecond

	// patience is how long files may keep changing before they are read all the
	// same, and how soon a failed reload is tried again.
	patience = 30 * time.Second
)

// Watched says what a [Watcher] watches, and which guards it updates.
type Watched struct {
	// Path names the policy file. A program whose policy is in Go sets Literal
	// instead, and only its list files are watched.
	Path    string
	Literal *File

	// Overrides are applied to the policy at each reload. Their kill switch is
	// turned on once, so that an operator can turn it off again.
	Overrides Overrides

	// Each guard that is not nil gets its section of the policy. A reload
	// replaces whatever the program has given to the guard's Update.
	HTTP *httpguard.Guard
	UDP  *udpguard.Guard
	TCP  *tcpguard.Guard
	GRPC GRPCGuard
	DNS  *dnslimit.Limiter // beside its guard, in UDP

	// Prepare, if set, sees each version of the policy after the overrides and
	// before the guards. It may set f's fields, but not change what their slices
	// and maps hold. An error refuses that version. Otherwise commit, unless it
	// is nil, is called if the guards accept it too. Neither may call the Watcher.
	Prepare func(f *File) (commit func(), err error)

	// Files maps the paths of other files to the functions that read them
	// again, such as a geo database's Reload. Each succeeds or fails apart from
	// the policy, and must not call the Watcher.
	Files map[string]func() error

	// Logger hears of each reload and each failure; by default [slog.Default].
	Logger *slog.Logger
}

// A Watcher reloads files within about a second of a change, whether it was
// made in place, by rename or by swapping a symbolic link.
//
// If the policy is valid, every guard switches, and clients keep what they have
// spent. Otherwise nothing changes. A list file that goes bad keeps its last good
// entries, and holds up nothing else. Either way the faults are logged, and
// returned by [Watcher.Err].
//
// A file is read once it has stopped changing, and on Linux, once its writer
// has closed it. Nothing can tell that a writer died half way and left a file
// that is valid, so prefer to write a new file and rename it into place.
type Watcher struct {
	logger  *slog.Logger
	stop    context.CancelFunc
	running sync.WaitGroup
	failed  atomic.Pointer[error] // the jobs' errors, apart from mu, which a reload holds

	mu     sync.Mutex
	jobs   []*job
	eye    filewatch.Eye
	closed bool
}

type states = map[string]filewatch.State

// A job keeps one thing in step with its files.
type job struct {
	name    string
	paths   func() []string
	prepare prepareFunc

	tried, inForce states    // the files at the last attempt, and at the last success
	err            error     // of the last attempt
	unclosed       []string  // the files that it left unread
	changed        bool      // the files differ from tried
	waiting        time.Time // since when a change or a failure has been waiting
}

// A prepareFunc reads a job's files, but for those that a writer has left unclosed.
// commit, unless it is nil, puts in force what is good of them, and lists the
// settings that changed.
type prepareFunc func(unclosed []string) (commit func() (changes []string), err error)

var errUnsettled = errors.New("a file changed while it was being read; try again")

func errUnclosed(path string) error {
	return fmt.Errorf("%s: its writer has not closed it; write a new file and rename it into place", path)
}

// An outcome is what an attempt to reload did.
type outcome struct {
	applied bool  // something was put in force
	err     error // what was not
	details []any // for the log
}

// Watch puts the policy in force, so that no change since the guards were made
// is missed, and starts watching. It fails if the policy has a fault. Call
// [Watcher.Close] to end the Watcher's goroutine.
func Watch(c Watched) (*Watcher, error) {
	w := &Watcher{logger: c.Logger}
	if err := w.addJobs(c); err != nil {
		w.eye.Close()
		return nil, err
	}
	if c.Overrides.Shadow {
		for _, gate := range c.gates() {
			// Not SetShadow, which a state file would keep after the override has gone.
			e := engine.Of(gate)
			e.ShadowAll.Store(true)
			e.Changed.Send()
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	w.stop = cancel
	w.running.Go(func() { w.run(ctx) })
	return w, nil
}

func (w *Watcher) addJobs(c Watched) error {
	for _, name := range slices.Sorted(maps.Keys(c.Files)) {
		path, err := filepath.Abs(name)
		reload := c.Files[name]
		if err != nil || reload == nil {
			return cmp.Or(err, fmt.Errorf("config: Watched.Files[%q] is nil; give the function that reloads the file", name))
		}
		w.jobs = append(w.jobs, &job{
			name: path, paths: func() []string { return []string{path} },
			prepare: func(unclosed []string) (func() []string, error) {
				if len(unclosed) > 0 {
					return nil, errUnclosed(path)
				}
				if err := reload(); err != nil {
					return nil, err
				}
				return func() []string { return nil }, nil
			},
		})
	}
	now := w.look()
	for _, j := range w.jobs {
		j.tried, j.inForce = now, now
	}

	p, err := newPolicy(c)
	if p == nil {
		return err
	}
	j := &job{name: cmp.Or(p.Path, "policy"), paths: p.paths, prepare: p.prepare}
	w.jobs = append(w.jobs, j)
	j.err = w.insist(j).err
	return j.err
}

// Reload reads every file again now, as it stands, and returns what is wrong
// with them. actor says in the log who asked.
func (w *Watcher) Reload(actor string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return errors.New("config: the watcher is closed")
	}
	for _, j := range w.jobs {
		w.record(j, cmp.Or(actor, "unknown"), w.insist(j))
	}
	return w.Err()
}

// Err returns why the files as they stand are not in force, or nil if the last
// reload of each succeeded. It does not wait for a reload that is under way.
func (w *Watcher) Err() error {
	if err := w.failed.Load(); err != nil {
		return *err
	}
	return nil
}

// Close stops watching, and leaves the guards as they are.
func (w *Watcher) Close() {
	w.stop()
	w.running.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.eye.Close()
}

func (w *Watcher) run(ctx context.Context) {
	var last states
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval): // not a ticker, whose looks could come close together
		}
		w.mu.Lock()
		now := w.look()
		for _, j := range w.jobs {
			w.poll(j, last, now)
		}
		w.mu.Unlock()
		last = now
	}
}

func (w *Watcher) look() states {
	var paths []string
	for _, j := range w.jobs {
		paths = append(paths, j.paths()...)
	}
	return w.eye.Look(paths)
}

// poll reloads a job if its files have changed and settled. It also retries a
// failure, whose cause may lie elsewhere, as when a flood used up the
// process's file descriptors.
func (w *Watcher) poll(j *job, last, now states) {
	closed := slices.ContainsFunc(j.unclosed, func(path string) bool { return !now[path].Open })
	changed := closed || len(j.differing(j.tried, now)) > 0
	if !changed && j.err == nil {
		j.waiting = time.Time{}
		return
	}
	// A change gets its own time to settle, however long a failure has waited.
	if j.waiting.IsZero() || changed && !j.changed {
		j.waiting = time.Now()
	}
	j.changed = changed
	unclosed := slices.DeleteFunc(j.paths(), func(path string) bool { return !now[path].Open || now[path].Same(j.inForce[path]) })
	// A writer that has stalled is waited for once, and not again at each other change.
	writing := slices.ContainsFunc(unclosed, func(path string) bool { return !now[path].Same(j.tried[path]) })
	settled := !writing && len(j.differing(last, now)) == 0
	if ready := changed && settled; !ready && time.Since(j.waiting) < patience {
		return
	}

	o := w.attempt(j, now, unclosed)
	if errors.Is(o.err, errUnsettled) {
		return
	}
	j.waiting = time.Time{}
	if o.applied || j.err == nil || o.err.Error() != j.err.Error() {
		w.record(j, "watcher", o)
	}
}

// insist reloads a job without waiting for its files to settle.
func (w *Watcher) insist(j *job) (o outcome) {
	for range 4 {
		o = w.attempt(j, w.look(), nil)
		if !errors.Is(o.err, errUnsettled) {
			break
		}
	}
	return o
}

// attempt reloads a job if the files that it reads stay as they were seen.
func (w *Watcher) attempt(j *job, seen states, unclosed []string) outcome {
	commit, err := j.prepare(unclosed)
	wasRead := func(path string) bool { return !slices.Contains(unclosed, path) }
	if errors.Is(err, errUnsettled) || slices.ContainsFunc(j.differing(seen, w.look()), wasRead) {
		return outcome{err: errUnsettled}
	}
	j.tried, j.unclosed = seen, unclosed
	o := outcome{applied: commit != nil, err: err, details: []any{"changed_files", j.differing(j.inForce, seen)}}
	if commit == nil {
		return o
	}
	j.inForce = maps.Clone(seen)
	maps.DeleteFunc(j.inForce, func(path string, _ filewatch.State) bool { return !wasRead(path) })
	if changes := commit(); len(changes) > 0 {
		o.details = append(o.details, "changes", changes)
	}
	return o
}

// differing returns the job's paths that are not the same in two looks.
func (j *job) differing(before, after states) []string {
	return slices.DeleteFunc(j.paths(), func(path string) bool {
		s, seen := before[path]
		return seen && s.Same(after[path])
	})
}

func (w *Watcher) record(j *job, actor string, o outcome) {
	j.err = o.err
	var errs []error
	for _, j := range w.jobs {
		errs = append(errs, j.err)
	}
	w.failed.Store(new(errors.Join(errs...)))

	logger := cmp.Or(w.logger, slog.Default()).With("actor", actor, "source", j.name).With(o.details...)
	switch {
	case o.err == nil:
		logger.Info("weir: reloaded")
	case o.applied:
		logger.Error("weir: reloaded, but for a list file whose reload failed", "error", o.err.Error())
	default:
		logger.Error("weir: reload failed, and nothing was changed", "error", o.err.Error())
	}
}
