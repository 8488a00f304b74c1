package filewatch

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"
	"syscall"
)

// writers follows writes and closes through inotify, so that a download that
// stalls half way is not taken for a whole file. fsnotify does not offer the
// close event. Where inotify is used up or refused, writers knows nothing.
type writers struct {
	fd    int
	files map[int]*watch // by watch descriptor; nil until fd is open
}

// A watch is what is known of one file.
type watch struct {
	State

	// whole is the file as it was when no writer had it open, after wholeAt writes.
	whole   *digest
	wholeAt uint64
	judged  uint64 // the writes after which it was last compared with whole
}

type digest struct {
	size int64
	sum  uint32
}

// maxDigested is the size of the largest file that weir reads.
const maxDigested = 512 << 20

func (w *writers) look(paths []string) map[string]State {
	states := make(map[string]State, len(paths))
	if w.files == nil {
		fd, err := syscall.InotifyInit1(syscall.IN_CLOEXEC | syscall.IN_NONBLOCK)
		if err != nil {
			return states
		}
		w.fd, w.files = fd, map[int]*watch{}
	}
	w.drain()

	before, wds := w.files, make(map[string]int, len(paths))
	w.files = make(map[int]*watch, len(paths))
	for _, path := range paths {
		// A file that is watched already keeps its descriptor.
		wd, err := syscall.InotifyAddWatch(w.fd, path, syscall.IN_MODIFY|syscall.IN_CLOSE_WRITE)
		if err != nil {
			continue
		}
		w.files[wd] = before[wd]
		if w.files[wd] == nil {
			w.files[wd] = new(watch)
		}
		wds[path] = wd
	}
	for path, wd := range wds {
		states[path] = w.settle(path, w.files[wd])
	}
	for wd := range before {
		if w.files[wd] == nil {
			_, _ = syscall.InotifyRmWatch(w.fd, uint32(wd)) // fails if the file is gone
		}
	}
	return states
}

// settle returns a file's state. Setting a file's time, as touch -cm does, is
// reported like a write that no close follows. It is told apart by the contents,
// which are still those of the whole file.
func (w *writers) settle(path string, f *watch) State {
	seen := f.State
	switch {
	case !f.Open && (f.whole == nil || f.wholeAt != f.writes):
		d := digestOf(path, func(size int64) bool { return size <= maxDigested })
		w.drain()
		if f.State == seen {
			f.whole, f.wholeAt = d, f.writes
		}
	case f.Open && f.whole != nil && f.judged != f.writes:
		f.judged = f.writes
		d := digestOf(path, func(size int64) bool { return size == f.whole.size })
		w.drain()
		if f.State == seen && d != nil && *d == *f.whole {
			f.Open, f.wholeAt = false, f.writes
		}
	}
	return f.State
}

// digestOf returns nil unless path is a readable file of a size that is wanted.
func digestOf(path string, wanted func(size int64) bool) *digest {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || !wanted(info.Size()) {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	sum := crc32.NewIEEE()
	size, err := io.Copy(sum, io.LimitReader(f, maxDigested))
	if err != nil {
		return nil
	}
	return &digest{size, sum.Sum32()}
}

func (w *writers) drain() {
	var buf [4096]byte
	for {
		n, err := syscall.Read(w.fd, buf[:])
		if err != nil || n == 0 {
			return
		}
		for events := buf[:n]; len(events) >= syscall.SizeofInotifyEvent; {
			var e struct {
				Wd                int32
				Mask, Cookie, Len uint32
			}
			size, _ := binary.Decode(events, binary.NativeEndian, &e)
			events = events[size+int(e.Len):]
			if file := w.files[int(e.Wd)]; file != nil {
				file.Open = e.Mask&syscall.IN_MODIFY != 0
				if file.Open {
					file.writes++
				}
			}
		}
	}
}

func (w *writers) close() {
	if w.files != nil {
		_ = syscall.Close(w.fd)
		w.files = nil
	}
}
