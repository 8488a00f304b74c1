package memory

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// A cgroup is a directory whose memory limit binds the process.
type cgroup struct {
	files     fs.FS
	dir       string
	limitFile string
}

// There are none where there is no /proc.
var ownCgroups = sync.OnceValue(func() []cgroup { return findCgroups(os.DirFS("/")) })

// findCgroups returns the process's memory cgroup and those above it that it can see.
func findCgroups(files fs.FS) (found []cgroup) {
	for membership := range strings.Lines(readFile(files, "proc/self/cgroup")) {
		// 4:memory:/docker/1f in version 1, and 0::/docker/1f in version 2.
		fields := strings.SplitN(strings.TrimSpace(membership), ":", 3)
		if len(fields) != 3 || (fields[1] != "" && !listsMemory(fields[1])) {
			continue
		}
		kind, limitFile := "cgroup", "memory.limit_in_bytes"
		if fields[1] == "" {
			kind, limitFile = "cgroup2", "memory.max"
		}
		for _, dir := range directories(files, kind, fields[2]) {
			found = append(found, cgroup{files, dir, limitFile})
		}
	}
	return found
}

// directories returns where a group and its ancestors are mounted.
func directories(files fs.FS, kind, group string) (dirs []string) {
	for mount := range strings.Lines(readFile(files, "proc/self/mountinfo")) {
		// 40 36 0:36 ROOT MOUNTPOINT rw,relatime - KIND cgroup OPTIONS
		before, after, _ := strings.Cut(mount, " - ")
		where, what := strings.Fields(before), strings.Fields(after)
		if len(where) < 5 || len(what) < 3 || what[0] != kind || (kind == "cgroup" && !listsMemory(what[2])) {
			continue
		}
		below, isBelow := strings.CutPrefix(group+"/", strings.TrimSuffix(where[3], "/")+"/")
		if !isBelow {
			continue
		}
		for below = path.Clean("/" + below); ; below = path.Dir(below) {
			dirs = append(dirs, path.Join(".", where[4], below))
			if below == "/" {
				return dirs
			}
		}
	}
	return nil
}

func listsMemory(list string) bool { return slices.Contains(strings.Split(list, ","), "memory") }

// available returns the most that the Go runtime, which now has resident bytes,
// can have within every group's limit. It returns 0 if there is no limit.
func available(groups []cgroup, resident float64) (least float64) {
	for _, g := range groups {
		// No limit is "max" in version 2, and nearly 1<<63 in version 1.
		limit, err := strconv.ParseUint(strings.TrimSpace(readFile(g.files, path.Join(g.dir, g.limitFile))), 10, 62)
		if err != nil || limit == 0 {
			continue
		}
		others := max(g.pinned()-resident, 0)
		left := max(float64(limit)-others, float64(limit)/steps)
		if least == 0 || left < least {
			least = left
		}
	}
	return least
}

// pinned returns the group's memory that the kernel cannot drop, as it can cached files.
func (g cgroup) pinned() (bytes float64) {
	names := []string{"anon", "shmem"}
	if g.limitFile != "memory.max" {
		names = []string{"total_rss", "total_shmem"}
	}
	for line := range strings.Lines(readFile(g.files, path.Join(g.dir, "memory.stat"))) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if n, err := strconv.ParseUint(value, 10, 64); err == nil && slices.Contains(names, name) {
			bytes += float64(n)
		}
	}
	return bytes
}

// readFile takes a file that cannot be read for an empty one: it sets no limit.
func readFile(files fs.FS, name string) string {
	text, _ := fs.ReadFile(files, name)
	return string(text)
}
