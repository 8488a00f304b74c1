package memory

import (
	"runtime"
	"runtime/debug"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"
)

func TestCgroupLimits(t *testing.T) {
	const v2 = "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
	for name, c := range map[string]struct {
		groups, mounts string
		files          map[string]string
		want           float64
	}{
		"none":           {},
		"v2, unlimited":  {"0::/\n", v2, map[string]string{"memory.max": "max\n"}, 0},
		"v2, container":  {"0::/\n", v2, map[string]string{"memory.max": "1000\n"}, 1000},
		"v2, the parent": {"0::/a/b\n", v2, map[string]string{"a/b/memory.max": "2000\n", "a/memory.max": "1000\n"}, 1000},
		"v2, shared":     {"0::/\n", v2, map[string]string{"memory.max": "1000\n", "memory.stat": "anon 300\nfile 600\nshmem 50\n"}, 750},
		"v1, container": {
			"5:cpu:/docker/1f\n4:memory:/docker/1f\n0::/\n",
			"1 0 0:1 /docker/1f /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n2 0 0:2 /docker/1f /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n",
			map[string]string{"memory/memory.limit_in_bytes": "1000\n", "memory/memory.stat": "rss 1\ntotal_rss 300\n"}, 800,
		},
		"v1, unlimited": {
			"4:memory:/\n", "2 0 0:2 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n",
			map[string]string{"memory/memory.limit_in_bytes": "9223372036854771712\n"}, 0,
		},
	} {
		files := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.groups)}, "proc/self/mountinfo": {Data: []byte(c.mounts)}}
		for file, text := range c.files {
			files["sys/fs/cgroup/"+file] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := available(findCgroups(files), 100); got != c.want {
			t.Errorf("%s: %v, want %v", name, got, c.want)
		}
	}
}

func TestTheRuntimeIsReadAndANewLimitFollowed(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	synctest.Test(t, func(t *testing.T) {
		var c Ceiling
		runtime.GC()
		c.Slots(0, time.Now().UnixNano())
		debug.SetMemoryLimit(128 * mib)
		time.Sleep(lookForLimit)
		c.Slots(0, time.Now().UnixNano())

		held := make([]byte, 40*mib)
		runtime.GC()
		time.Sleep(lookEvery)
		slots := c.Slots(10, time.Now().UnixNano())
		used, limit := c.Usage()
		if slots < 10 || slots > 24 || used < 40*mib || limit != 128*mib {
			t.Errorf("with 10 requests of 4 MiB: %d slots, and %d of %d MiB", slots, used/mib, limit/mib)
		}
		runtime.KeepAlive(held)
	})
}
