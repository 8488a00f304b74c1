package statefile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/weir/weir/internal/wholefile"
)

// maxMiB is more than the records of the largest key tables take.
const maxMiB = 64 << 10

var errHeld = errors.New("is held by another process, or is open already; stop that one, or give each a file of its own")

// ErrUnwritable is in the error of [Open] if files cannot be made beside the path.
var ErrUnwritable = errors.New("cannot be written; want a directory that exists, and that this user may write to")

// A File is a state file that this process holds. Its methods must not overlap.
type File struct {
	path string // with no symbolic link at its end, which a rename would replace
	lock *os.File

	digest uint64 // of the last save
	idle   bool   // that save changed nothing
}

// Open locks the file and reads it, and never changes it. One that does not exist is
// empty. An error reads on from the file's name.
func Open(path string) (_ *File, c Contents, err error) {
	if info, missing := os.Lstat(path); missing == nil {
		if info.IsDir() {
			return nil, c, errors.New("is a directory; name a file in it")
		}
		path, err = filepath.EvalSymlinks(path)
		if err != nil {
			return nil, c, fmt.Errorf("is a link that leads nowhere: %w", err)
		}
	}
	f := &File{path: path}
	f.lock, err = lock(path + ".lock") // a lock on the file itself would go with each rename
	if errors.Is(err, errHeld) {
		return nil, c, err
	} else if err != nil {
		return nil, c, fmt.Errorf("%w: %w", ErrUnwritable, err)
	}
	c, err = read(path)
	if err == nil {
		err = f.probe()
	}
	if err != nil {
		_ = f.Close()
		return nil, Contents{}, err
	}
	return f, c, nil
}

func read(path string) (Contents, error) {
	var data bytes.Buffer
	var foreign error
	err := wholefile.Stream(path, maxMiB, func(r io.Reader) error {
		if _, err := data.ReadFrom(io.LimitReader(r, firstLineBytes)); err != nil {
			return err
		}
		_, foreign = checkFirstLine(data.Bytes())
		if foreign != nil {
			return foreign
		}
		_, err := data.ReadFrom(r)
		return err
	})
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Contents{}, nil
	case foreign != nil:
		return Contents{}, foreign
	case err != nil:
		return Contents{}, fmt.Errorf("cannot be read: %w", err)
	}
	return Decode(data.Bytes())
}

// probe finds out now, and not at the first save, whether the directory can be written.
func (f *File) probe() error {
	next, err := f.createNext()
	if err == nil {
		err = errors.Join(next.Close(), os.Remove(next.Name()))
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnwritable, err)
	}
	return nil
}

func (f *File) createNext() (*os.File, error) {
	_ = os.Remove(f.path + ".new") // a killed process may have left one
	return os.OpenFile(f.path+".new", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

// Save replaces the file in one step, or fails and leaves it whole. While nothing
// changes, it leaves the disk alone.
func (f *File) Save(c Contents) error {
	if f.idle {
		digest, err := Encode(io.Discard, c)
		_, missing := os.Stat(f.path)
		if err == nil && digest == f.digest && missing == nil {
			return nil
		}
	}
	next, err := f.createNext()
	if err != nil {
		return err
	}
	digest, err := Encode(next, c)
	err = errors.Join(err, next.Sync(), next.Close())
	if err == nil {
		err = os.Rename(next.Name(), f.path)
	}
	if err != nil {
		_ = os.Remove(next.Name())
		return err
	}
	f.digest, f.idle = digest, digest == f.digest

	// This makes the rename outlast a power cut, on the systems that can.
	if dir, err := os.Open(filepath.Dir(f.path)); err == nil {
		_, _ = dir.Sync(), dir.Close()
	}
	return nil
}

// Close lets another process have the file. The lock file stays: if it were removed,
// two processes could each lock one of their own.
func (f *File) Close() error { return f.lock.Close() }
