// Package filewatch tells when files have changed and are fit to read.
//
// It looks at each path when asked to, where a notification library would watch
// directories. Following the path afresh sees a rename, a swapped symbolic link
// at any depth, a replaced directory and a network file system alike, and a
// change has to be left to settle in any case.
package filewatch

import (
	"io/fs"
	"os"
)

// A State is one look at a file.
type State struct {
	info   fs.FileInfo // nil if the path leads nowhere
	writes uint64

	// Open says that a program has written to the file and not yet closed it.
	// Only Linux tells, and only of writes since the first look at that file.
	Open bool
}

// Same reports whether two looks saw the same version of a file.
func (s State) Same(t State) bool {
	if s.info == nil || t.info == nil {
		return s.info == nil && t.info == nil
	}
	a, b := s.info, t.info
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()) && a.Mode() == b.Mode() && s.writes == t.writes
}

// An Eye looks at files. It starts no goroutine, and is not safe for concurrent
// use. The zero Eye is ready.
type Eye struct{ writers writers }

// Look returns the state of each path, and forgets any other.
func (e *Eye) Look(paths []string) map[string]State {
	states := e.writers.look(paths)
	for _, path := range paths {
		s := states[path]
		if info, err := os.Stat(path); err == nil {
			os.SameFile(info, info) // Windows reads a file's identity on first use
			s.info = info
		}
		states[path] = s
	}
	return states
}

// Close frees what the Eye holds of the system's.
func (e *Eye) Close() { e.writers.close() }
