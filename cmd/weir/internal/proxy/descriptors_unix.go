//go:build unix

package proxy

import (
	"math"
	"syscall"
)

// descriptorLimit returns the soft limit, which Go has raised to the hard one, or 0.
func descriptorLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return 0
	}
	return int(min(limit.Cur, math.MaxInt32))
}
