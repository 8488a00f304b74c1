//go:build !linux

package run

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
)

func withTreeDefaults(l Limits) Limits { return l }

func checkTreeLimits(l Limits) error {
	if l.Memory > 0 || l.CPUTime > 0 || l.Processes > 0 || l.Threads > 0 || l.Cgroup != "" {
		return fmt.Errorf("run: Limits.Memory, CPUTime, Processes, Threads and Cgroup need Linux; leave them unset on %s: %w",
			runtime.GOOS, errors.ErrUnsupported)
	}
	return nil
}

// supervise starts cmd and returns once it has exited or been killed.
func (r *Run) supervise(ctx context.Context, cmd *exec.Cmd) (wait func() error, err error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	var result error
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		result = cmd.Wait()
	}()
	select {
	case <-exited:
	case <-ctx.Done():
		_ = cmd.Process.Kill() // it may just have exited
	}
	return func() error {
		<-exited
		return result
	}, nil
}
