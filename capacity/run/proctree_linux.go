package run

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"
)

// A procTree follows a command's descendants through /proc.
//
// A process belongs to the tree if its parent does, if it is in the command's
// session, or if it carries the tree's mark. A daemon cuts the first two ties,
// so the mark is inherited in two ways. An environment variable is there from
// the first instruction, but programs clear or overwrite their environment.
// The soft RLIMIT_LOCKS, which Linux has ignored since 2.4, survives that, but
// can be set only just after the command has started.
type procTree struct {
	mark        int64
	memoryLimit int64
	leader      process

	members   []process    // parents before their children
	belongs   map[int]bool // the verdict on each process listed by the last scan
	ownOfGone time.Duration
	orphaned  time.Duration // all the CPU time of members that an outsider reaped
}

func newProcTree(l Limits) (tree, error) {
	if self, err := os.Readlink("/proc/self"); err != nil || self != fmt.Sprint(os.Getpid()) {
		return nil, errors.New("run: /proc does not show this process; mount it, or set Limits.Cgroup")
	}
	return &procTree{mark: 1<<62 | rand.Int64(), memoryLimit: l.Memory}, nil
}

// variable has the mark in its name, so that trees can nest.
func (t *procTree) variable() string { return fmt.Sprintf("WEIR_RUN_%x=1", t.mark) }

func (t *procTree) start(cmd *exec.Cmd) error {
	var locks unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_LOCKS, &locks); err != nil {
		return fmt.Errorf("run: reading RLIMIT_LOCKS: %w", err)
	}
	locks.Cur = uint64(t.mark)
	cmd.Env = append(cmd.Environ(), t.variable())
	if err := cmd.Start(); err != nil {
		return err
	}
	pid := cmd.Process.Pid
	_ = unix.Prlimit(pid, unix.RLIMIT_LOCKS, &locks, nil) // if refused, the other ties remain
	t.leader, _, _ = readProcess(pid)                     // without its start time, scans only look at more
	t.leader.pid = pid
	return nil
}

func (t *procTree) marked(pid int) bool {
	limits, _ := readProcFile(pid, "limits")
	if n, _ := keyedNumber(limits, "Max file locks"); n == t.mark {
		return true
	}
	environ, _ := readProcFile(pid, "environ")
	return bytes.Contains(environ, []byte(t.variable()))
}

// scan brings members up to date.
func (t *procTree) scan() error {
	known := t.belongs
	t.belongs = make(map[int]bool, len(known))
	if err := t.refresh(); err != nil {
		return err
	}
	// A process can fork and exit between being listed and being read, so list
	// again until nothing is new, or it is clear that the machine is just busy.
	for range 8 {
		pids, err := listProcesses()
		if err != nil {
			return fmt.Errorf("run: measuring a command: %w", err)
		}
		settled := true
		for _, pid := range pids {
			if _, judged := t.belongs[pid]; judged {
				continue
			}
			if member, judged := known[pid]; judged && !member {
				t.belongs[pid] = false // an outsider never joins
				continue
			}
			settled = false
			if _, err := t.judge(pid); err != nil {
				return err
			}
		}
		if settled {
			break
		}
	}
	return nil
}

// refresh reads the members again and retires those that are gone. Parents are
// read first, so a child reaped meanwhile is not counted in both places.
func (t *procTree) refresh() error {
	wasMember := make(map[int]bool, len(t.members))
	members := make([]process, 0, len(t.members))
	var ownOfGone, orphaned time.Duration
	for _, old := range t.members {
		wasMember[old.pid] = true
		p, ok, err := readProcess(old.pid)
		if err != nil {
			return err
		}
		if ok && p.started == old.started {
			members = append(members, p)
			t.belongs[p.pid] = true
			continue
		}
		ownOfGone += old.own
		if !wasMember[old.parent] {
			orphaned += old.own + old.reaped
		}
	}
	t.members = members
	t.ownOfGone += ownOfGone
	t.orphaned += orphaned
	return nil
}

// judge decides whether a process belongs, having first judged its ancestors.
func (t *procTree) judge(pid int) (bool, error) {
	if member, judged := t.belongs[pid]; judged {
		return member, nil
	}
	t.belongs[pid] = false
	p, ok, err := readProcess(pid)
	if !ok || p.started < t.leader.started {
		return false, err
	}
	member, err := t.judge(p.parent)
	member = member || p.session == t.leader.pid || t.marked(pid)
	if member {
		t.belongs[pid] = true
		t.members = append(t.members, p)
	}
	return member, err
}

func (t *procTree) sample() (sample, error) {
	if err := t.scan(); err != nil {
		return sample{}, err
	}
	var s sample
	// Each sum can miss CPU time, but neither overstates it. The first misses
	// children too brief to be seen, the second those that nobody waited for.
	seen, waited := t.ownOfGone, t.orphaned
	for _, p := range t.members {
		seen += p.own
		waited += p.own + p.reaped
		if !p.dead {
			s.processes++
			s.threads += p.threads
			s.memory += p.resident
		}
	}
	s.cpu = max(seen, waited)
	if t.memoryLimit > 0 && s.memory > t.memoryLimit/16 && s.processes > 1 { // far below the limit, the cheap sum will do
		s.memory = t.proportionalMemory()
	}
	return s, nil
}

func (t *procTree) groups() map[int]bool {
	groups := map[int]bool{}
	for _, p := range t.members {
		groups[p.group] = true
	}
	return groups
}

// proportionalMemory counts a page that processes share only once. It costs a
// walk of their page tables.
func (t *procTree) proportionalMemory() (total int64) {
	earlier := make(map[int]process, len(t.members))
	for _, p := range t.members {
		earlier[p.pid] = p
		parent := earlier[p.parent]
		if p.dead || p.forked && p.virtual == parent.virtual && p.resident == parent.resident {
			continue // between vfork and exec, a child shows its parent's memory as its own
		}
		text, err := readProcFile(p.pid, "smaps_rollup")
		if kib, ok := keyedNumber(text, "Pss:"); ok {
			total += kib << 10
		} else if !errors.Is(err, unix.ESRCH) {
			now, _, _ := readProcess(p.pid) // zero if it has just gone
			total += now.resident
		}
	}
	return total
}

func (t *procTree) kill() (empty bool, err error) {
	t.belongs = nil // trust no earlier verdict: an outsider's ID may have been reused
	err = t.scan()
	empty = true
	for _, p := range t.members {
		if !p.dead {
			empty = false
			err = errors.Join(err, killProcess(p))
		}
	}
	return empty, err
}

// killProcess takes a handle (a pidfd) before it checks that the ID still
// names p, so that it cannot hit a process that inherited the ID.
func killProcess(p process) error {
	handle, err := os.FindProcess(p.pid)
	if err != nil {
		return err
	}
	defer func() { _ = handle.Release() }()
	if now, ok, err := readProcess(p.pid); !ok || now.started != p.started {
		return err
	}
	if err := handle.Kill(); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

func (t *procTree) close() error { return nil }
