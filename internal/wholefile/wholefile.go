// Package wholefile reads a data file into memory, up to a limit.
package wholefile

import (
	"errors"
	"fmt"
	"io"
	"os"
)

// Read returns the contents of the regular file at path, following symbolic
// links. A file over limitMiB is refused unread, and so is one whose size
// changes during the read. Every error names the path.
func Read(path string, limitMiB int64) ([]byte, error) {
	f, size, err := open(path, limitMiB)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, size+1) // the spare byte shows a file that grew
	n, err := f.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if int64(n) != size {
		return nil, errChanged(path)
	}
	return data[:n], nil
}

// Stream is [Read] for a caller that need not hold the file in memory. read
// must reach the end, or fail.
func Stream(path string, limitMiB int64, read func(io.Reader) error) error {
	f, size, err := open(path, limitMiB)
	if err != nil {
		return err
	}
	defer f.Close()
	r := &io.LimitedReader{R: f, N: size + 1}
	if err := read(r); err != nil {
		return err
	}
	if r.N != 1 {
		return errChanged(path)
	}
	return nil
}

func errChanged(path string) error {
	return fmt.Errorf("%s: changed while being read; write a new file and rename it into place", path)
}

func open(path string, limitMiB int64) (_ *os.File, size int64, _ error) {
	// Opening a named pipe would block until somebody writes to it.
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		return nil, 0, fmt.Errorf("%s: want a regular file, not a directory, pipe or device", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	// A rename may have put another file at the path in the meantime.
	info, err = f.Stat()
	if err == nil && info.Size() > limitMiB<<20 {
		err = fmt.Errorf("%s: %d bytes is over the limit of %d MiB", path, info.Size(), limitMiB)
	}
	if err != nil {
		_ = f.Close()
		return nil, 0, err
	}
	return f, info.Size(), nil
}
