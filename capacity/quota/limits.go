package quota

import (
	"cmp"
	"fmt"
	"math"

	"github.com/weir/weir/capacity/internal/saturate"
)

// Limits bound one [Transfer]. [Unlimited] lifts a field. One left zero takes its
// default, but for TotalBytes.
type Limits struct {
	// FileBytes bounds each file, as stored. The default is 100 MiB.
	FileBytes int64
	// TotalBytes bounds all files together, as stored. In [Begin], 0 allows no
	// bytes, so that the room left under a ceiling can be passed as it is. In
	// [Ledger.Begin], which knows the room, the default is 1 GiB.
	TotalBytes int64
	// Files bounds the number of attachments and archive entries. Folders and
	// links count, as does a folder that a path only implies. The default is
	// 10,000.
	Files int
	// Depth bounds the elements of a path: "a/b/c.txt" has 3. The default is 32.
	Depth int
	// Links says what to do with an archive's symbolic and hard links.
	Links LinkPolicy
}

// A LinkPolicy says what extraction does with links.
type LinkPolicy int

const (
	// RefuseLinks fails the transfer at the first link. It is the default.
	RefuseLinks LinkPolicy = iota
	// SkipLinks leaves links out, and lists them in [Transfer.Skipped].
	SkipLinks
	// KeepLinks creates a symbolic link if it stays within the folder, and
	// stores a hard link to an earlier file as a copy. Any other link fails
	// the transfer.
	KeepLinks
)

// bounds are Limits with defaults applied and Unlimited made a number.
type bounds struct {
	fileBytes, totalBytes, files, depth int64
	links                               LinkPolicy
}

func (l Limits) bounds() (bounds, error) {
	var err error
	resolve := func(name string, value int64) int64 {
		if value < Unlimited {
			err = fmt.Errorf("quota: Limits.%s: %d: want a positive value or quota.Unlimited", name, value)
		}
		return bound(value)
	}
	b := bounds{
		fileBytes:  resolve("FileBytes", cmp.Or(l.FileBytes, 100<<20)),
		totalBytes: resolve("TotalBytes", l.TotalBytes),
		files:      resolve("Files", int64(cmp.Or(l.Files, 10_000))),
		depth:      resolve("Depth", int64(cmp.Or(l.Depth, 32))),
		links:      l.Links,
	}
	if l.Links < RefuseLinks || l.Links > KeepLinks {
		err = fmt.Errorf("quota: Limits.Links: %d: want RefuseLinks, SkipLinks or KeepLinks", l.Links)
	}
	return b, err
}

// headerBytes allows for the headers of as many entries as there may be.
func (b bounds) headerBytes(perEntry int64) int64 {
	const fixed = 256 << 10 // an archive's comment, padding and reading ahead
	return saturate.Add(fixed, min(b.files, math.MaxInt64/perEntry)*perEntry)
}

// archiveBytes bounds a whole archive, packed or not. Data that does not
// compress grows a little when it is packed.
func (b bounds) archiveBytes() int64 {
	return saturate.Add(saturate.Add(b.totalBytes, b.totalBytes/16), b.headerBytes(8<<10))
}
