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
	// Opening a named pipe would block until somebody writes to it.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s: want a regular file, not a directory, pipe or device", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// A rename may have put another file at the path in the meantime.
	if info, err = f.Stat(); err != nil {
		return nil, err
	}
	if info.Size() > limitMiB<<20 {
		return nil, fmt.Errorf("%s: %d bytes is over the limit of %d MiB", path, info.Size(), limitMiB)
	}

	data := make([]byte, info.Size()+1) // the spare byte shows a file that grew
	n, err := f.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if int64(n) != info.Size() {
		return nil, fmt.Errorf("%s: changed while being read; write a new file and rename it into place", path)
	}
	return data[:n], nil
}
