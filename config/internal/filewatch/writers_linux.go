package filewatch

import (
	"encoding/binary"
	"syscall"
)

// writers follows writes and closes through inotify, so that a download that
// stalls half way is not taken for a whole file. fsnotify does not offer the
// close event. Where inotify is used up or refused, writers knows nothing.
type writers struct {
	fd    int
	files map[int]*State // by watch descriptor; nil until fd is open
}

func (w *writers) look(paths []string) map[string]State {
	states := make(map[string]State, len(paths))
	if w.files == nil {
		fd, err := syscall.InotifyInit1(syscall.IN_CLOEXEC | syscall.IN_NONBLOCK)
		if err != nil {
			return states
		}
		w.fd, w.files = fd, map[int]*State{}
	}
	w.drain()

	before := w.files
	w.files = make(map[int]*State, len(paths))
	for _, path := range paths {
		// A file that is watched already keeps its descriptor.
		wd, err := syscall.InotifyAddWatch(w.fd, path, syscall.IN_MODIFY|syscall.IN_CLOSE_WRITE)
		if err != nil {
			continue
		}
		if w.files[wd] = before[wd]; w.files[wd] == nil {
			w.files[wd] = new(State)
		}
		states[path] = *w.files[wd]
	}
	for wd := range before {
		if w.files[wd] == nil {
			_, _ = syscall.InotifyRmWatch(w.fd, uint32(wd)) // fails if the file is gone
		}
	}
	return states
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
				if file.Open = e.Mask&syscall.IN_MODIFY != 0; file.Open {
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
