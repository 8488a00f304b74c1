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

// chargedMark is a file in a stage that a ledger may be charging for.
const chargedMark = stagePrefix + "charged"

// Commit moves the files into the destination. It replaces and merges nothing:
// if the name of a top-level file or folder is taken, it adds none, and its
// error wraps [fs.ErrExist]. Once it has returned nil, the files are on the disk.
// It charges no ledger; [Ledger.Commit] does.
func (t *Transfer) Commit() error {
	return t.try(func() error {
		entries, err := t.prepare()
		if err != nil {
			return err
		}
		if err := t.publishAll(entries); err != nil {
			return errors.Join(err, unpublish(t.dest, t.stageName, namesOf(entries)))
		}
		_ = t.Close() // the files are in place, and Sweep removes what is left
		return nil
	})
}

// prepare returns the stage's top-level entries, once all are on the disk.
func (t *Transfer) prepare() ([]fs.DirEntry, error) {
	entries, err := fs.ReadDir(t.stage.FS(), ".")
	return entries, wrap(cmp.Or(err, t.syncStage()))
}

func namesOf(entries []fs.DirEntry) (names []string) {
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

func (t *Transfer) publishAll(entries []fs.DirEntry) error {
	for _, e := range entries {
		if err := t.publish(e); err != nil {
			return err
		}
	}
	return wrap(syncFolder(t.dest, "."))
}

// unpublish takes back into a stage those names in dest that came from it. It may
// be repeated, and never touches another transfer's file of the same name: a name
// that was published is either gone from the stage or linked to it.
func unpublish(dest *os.Root, stage string, names []string) error {
	for _, name := range names {
		published, err := dest.Lstat(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		staged, err := dest.Lstat(path.Join(stage, name))
		switch {
		case errors.Is(err, fs.ErrNotExist):
			err = dest.Rename(name, path.Join(stage, name))
		case err == nil && os.SameFile(published, staged):
			err = dest.Remove(name)
		}
		if err != nil {
			return err
		}
	}
	return syncFolder(dest, ".")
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
	return errors.Join(err, removeUncharged(t.dest, t.stageName), t.dest.Close())
}

// markCharged keeps a stage until a ledger has settled its item.
func markCharged(dest *os.Root, stage string) error {
	if err := dest.WriteFile(path.Join(stage, chargedMark), nil, 0o600); err != nil {
		return err
	}
	return cmp.Or(syncFolder(dest, stage), syncFolder(dest, "."))
}

func unmarkCharged(dest *os.Root, stage string) error {
	return dest.RemoveAll(path.Join(stage, chargedMark))
}

func removeUncharged(dest *os.Root, stage string) error {
	if _, err := dest.Lstat(path.Join(stage, chargedMark)); err == nil {
		return nil
	}
	return dest.RemoveAll(stage)
}

// Sweep removes from dir the partial files of transfers that a crash cut
// short. It spares those younger than age, which must exceed the time that any
// transfer still running there may take. It leaves to [Ledger.Sweep] those that
// a ledger was charging for.
func Sweep(dir string, age time.Duration) error { return sweep(dir, age, removeUncharged) }

func sweep(dir string, age time.Duration, remove func(dest *os.Root, stage string) error) error {
	if age <= 0 {
		return fmt.Errorf("quota: Sweep: age %v: want more than any transfer takes, such as time.Hour", age)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return wrap(err)
	}
	defer root.Close()
	entries, err := fs.ReadDir(root.FS(), ".")
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), stagePrefix) {
			continue
		}
		if info, statErr := root.Lstat(e.Name()); statErr == nil && time.Since(info.ModTime()) >= age {
			err = errors.Join(err, remove(root, e.Name()))
		}
	}
	return err
}
