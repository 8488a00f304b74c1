package quota

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// stagePrefix begins the name of the folder where a transfer's files gather.
const stagePrefix = ".weir-partial-"

// Commit moves the files into the destination. It replaces and merges nothing:
// if the name of a top-level file or folder is taken, it adds none, and its
// error wraps [fs.ErrExist]. Once it has returned nil, the files are on the disk.
func (t *Transfer) Commit() error {
	return t.try(func() error {
		entries, err := fs.ReadDir(t.stage.FS(), ".")
		err = cmp.Or(err, t.syncStage())
		if err != nil {
			return fmt.Errorf("quota: %w", err)
		}
		undo := func(published []fs.DirEntry, err error) error {
			for _, e := range published {
				err = errors.Join(err, t.dest.RemoveAll(e.Name()))
			}
			return err
		}
		for i, e := range entries {
			if err := t.publish(e); err != nil {
				return undo(entries[:i], err)
			}
		}
		if err := syncFolder(t.dest, "."); err != nil {
			return undo(entries, fmt.Errorf("quota: %w", err))
		}
		_ = t.Close() // the files are in place, and Sweep removes what is left
		return nil
	})
}

// syncStage waits until all that was received is on the disk.
func (t *Transfer) syncStage() error {
	for _, f := range t.files {
		if err := sync(t.stage, f.Name, os.O_WRONLY); err != nil {
			return err
		}
	}
	for name := range t.folders {
		if err := syncFolder(t.stage, name); err != nil {
			return err
		}
	}
	return nil
}

func syncFolder(root *os.Root, name string) error {
	if runtime.GOOS == "windows" { // which cannot
		return nil
	}
	return sync(root, name, os.O_RDONLY)
}

func sync(root *os.Root, name string, flag int) error {
	f, err := root.OpenFile(name, flag, 0)
	if err != nil {
		return err
	}
	err = f.Sync()
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) {
		err = nil // this file system has nothing to wait for
	}
	return errors.Join(err, f.Close())
}

func (t *Transfer) publish(e fs.DirEntry) error {
	name, staged := e.Name(), path.Join(t.stageName, e.Name())
	// Unlike a rename, a link cannot replace a file that appears meanwhile.
	// Not every file system has links, though.
	if e.Type().IsRegular() {
		if err := t.dest.Link(staged, name); err == nil || errors.Is(err, fs.ErrExist) {
			return createError(name, err)
		}
	}
	if _, err := t.dest.Lstat(name); err == nil {
		return createError(name, fs.ErrExist)
	}
	return createError(name, t.dest.Rename(staged, name))
}

// Close removes all that was received, unless it has been committed. It may be
// called more than once.
func (t *Transfer) Close() error {
	if t.err != nil {
		return nil
	}
	t.err = errFinished
	var err error
	if t.stage != nil {
		err = t.stage.Close()
	}
	return errors.Join(err, t.dest.RemoveAll(t.stageName), t.dest.Close())
}

// Sweep removes from dir the partial files of transfers that a crash cut
// short. It spares those younger than age, which must exceed the time that any
// transfer still running there may take.
func Sweep(dir string, age time.Duration) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return fmt.Errorf("quota: %w", err)
	}
	defer root.Close()
	entries, err := fs.ReadDir(root.FS(), ".")
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), stagePrefix) {
			continue
		}
		if info, statErr := root.Lstat(e.Name()); statErr == nil && time.Since(info.ModTime()) >= age {
			err = errors.Join(err, root.RemoveAll(e.Name()))
		}
	}
	return err
}
