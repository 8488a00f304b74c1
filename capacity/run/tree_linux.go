package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	samplePeriod = 25 * time.Millisecond
	// killPatience bounds the wait for killed processes to go. One that is
	// stuck in the kernel, or now belongs to another user, may never.
	killPatience = 5 * time.Second
)

// A tree is a command and all its descendants.
type tree interface {
	start(cmd *exec.Cmd) error
	// sample measures the tree. Its error is a *Breach if the kernel has
	// enforced a limit.
	sample() (sample, error)
	// groups returns the process groups of the tree, as of the last sample.
	groups() map[int]bool
	// kill signals every process, and reports whether none was left alive.
	kill() (empty bool, err error)
	close() error
}

func withTreeDefaults(l Limits) Limits {
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine) // it fails only for a bad pointer
	l.Memory = cmp.Or(l.Memory, int64(machine.Totalram)*int64(machine.Unit)/2)
	l.Threads = cmp.Or(l.Threads, 16_384)
	return l
}

func checkTreeLimits(l Limits) error {
	if l.Cgroup != "" {
		return checkCgroup(l)
	}
	return nil
}

// supervise starts cmd and returns once its whole tree is dead. The command is
// not reaped until wait is called, so that meanwhile no stranger can be given
// its process ID, which also names its session and process group.
func (r *Run) supervise(ctx context.Context, cmd *exec.Cmd) (wait func() error, err error) {
	// Pdeathsig fires when the thread that forked exits, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var attr syscall.SysProcAttr
	if cmd.SysProcAttr != nil {
		attr = *cmd.SysProcAttr
	}
	attr.Setsid, attr.Setpgid, attr.Pdeathsig = true, false, syscall.SIGKILL
	cmd.SysProcAttr = &attr

	t, err := newTree(r.limits)
	if err != nil {
		return nil, err
	}
	if err := t.start(cmd); err != nil {
		return nil, errors.Join(err, t.close())
	}
	if err := r.watch(ctx, t, cmd.Process.Pid); err != nil {
		go func() { _ = cmd.Wait() }() // reap it if it ever dies
		return nil, r.fail(err)
	}
	return cmd.Wait, nil
}

func newTree(l Limits) (tree, error) {
	if l.Cgroup != "" {
		return newCgroupTree(l)
	}
	return newProcTree(l)
}

// watch samples the tree until its leader exits or ctx ends, then kills it.
func (r *Run) watch(ctx context.Context, t tree, leader int) error {
	wires := tripwires{}
	defer wires.clear()
	if err := wires.add(leader); err != nil {
		_ = r.fail(err)
	}
	var last sample
	measure := func() {
		next, err := t.sample()
		if err != nil {
			_ = r.fail(err)
		}
		wires.follow(leader, t.groups())
		next.cpu = max(next.cpu, last.cpu)
		r.account(last, next)
		last = next
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		awaitExit(leader)
	}()
	ticker := time.NewTicker(samplePeriod)
	defer ticker.Stop()
	for running := true; running; {
		select {
		case <-ticker.C:
		case <-exited:
			running = false
		case <-ctx.Done():
			running = false
		}
		measure()
	}

	_ = unix.Kill(-leader, unix.SIGKILL) // most of the tree, in one stroke that no fork can race
	err := killTree(t)
	measure()
	r.account(last, sample{cpu: last.cpu})
	return errors.Join(err, t.close())
}

// awaitExit waits for a child to exit and leaves it unreaped.
func awaitExit(pid int) {
	var info unix.Siginfo
	for errors.Is(unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
	}
}

func killTree(t tree) error {
	deadline := time.Now().Add(killPatience)
	for pause := time.Millisecond; ; pause = min(2*pause, samplePeriod) {
		empty, err := t.kill()
		if empty && err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return errors.Join(fmt.Errorf("run: some of a command's processes outlived SIGKILL by %v", killPatience), err)
		}
		time.Sleep(pause)
	}
}
