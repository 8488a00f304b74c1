package quota

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/weir/weir/capacity/internal/saturate"
)

var errFinished = errors.New("quota: the transfer is finished")

// A Transfer adds files to a folder, all of them or none.
//
// Files gather in a hidden folder inside the destination until
// [Transfer.Commit]. The first error removes them and is returned by every
// later call, Commit included. A Transfer is not safe for concurrent use, but
// several may share a destination.
type Transfer struct {
	bounds    bounds
	dest      *os.Root
	stage     *os.Root
	stageName string
	scope     Scope          // zero unless a ledger began it
	ceiling   *ExceededError // of a ledger, if any, with what was in use at the start
	err       error          // why nothing more can be done

	entries int64
	bytes   int64
	folders map[string]bool // those that are known not to be links
	files   []File
	skipped []string
}

// A File is a regular file that a [Transfer] has stored.
type File struct {
	Name string `json:"name"` // relative to the destination, with forward slashes
	Size int64  `json:"size"`
}

// Begin starts a transfer into the folder dir, which must exist. Defer
// [Transfer.Close].
func Begin(dir string, limits Limits) (*Transfer, error) {
	b, err := limits.bounds()
	if err != nil {
		return nil, err
	}
	return begin(dir, b)
}

// Begin is [Begin] for a transfer that also stops as it passes the room that scope
// has left of [Storage]. It also stops at a name that is taken in dir. Finish it with
// [Ledger.Commit], which decides between transfers that saw the same room.
//
// If the ledger has a ceiling for [FileBytes], [TotalBytes], [Files] or [Depth], the
// scope's bounds that field of limits and takes the place of its default.
func (l *Ledger) Begin(ctx context.Context, scope Scope, dir string, limits Limits) (*Transfer, error) {
	b, err := limits.bounds()
	if err != nil {
		return nil, err
	}
	b.totalBytes = cmp.Or(b.totalBytes, 1<<30)
	for _, field := range []struct {
		resource Resource
		stated   bool
		bound    *int64
	}{
		{FileBytes, limits.FileBytes != 0, &b.fileBytes}, {TotalBytes, limits.TotalBytes != 0, &b.totalBytes},
		{Files, limits.Files != 0, &b.files}, {Depth, limits.Depth != 0, &b.depth},
	} {
		if _, ok := l.platform[field.resource]; !ok {
			continue
		}
		balance, err := l.Balance(ctx, scope, field.resource)
		if err != nil {
			return nil, err
		}
		if ceiling := bound(balance.Ceiling); ceiling < *field.bound || !field.stated {
			*field.bound = ceiling
		}
	}
	_, tightest, err := l.balance(ctx, scope, Storage)
	if err != nil {
		return nil, err
	}
	t, err := begin(dir, b)
	if err != nil {
		return nil, err
	}
	t.scope, t.ceiling = scope, tightest
	return t, nil
}

func begin(dir string, b bounds) (t *Transfer, err error) {
	t = &Transfer{bounds: b, stageName: stagePrefix + rand.Text(), folders: map[string]bool{".": true}}
	t.dest, err = os.OpenRoot(dir)
	if err != nil {
		return nil, wrap(err)
	}
	err = t.dest.Mkdir(t.stageName, 0o700)
	if err == nil {
		t.stage, err = t.dest.OpenRoot(t.stageName)
	}
	if err != nil {
		return nil, t.check(wrap(err))
	}
	return t, nil
}

// Files lists the files received so far, in order.
func (t *Transfer) Files() []File { return slices.Clone(t.files) }

// Bytes returns the size of all that has been received so far.
func (t *Transfer) Bytes() int64 { return t.bytes }

// Skipped lists the links left out under [SkipLinks].
func (t *Transfer) Skipped() []string { return slices.Clone(t.skipped) }

// Save streams src to a new file. The name may come from the sender, and may
// have folders in it, separated by forward slashes.
func (t *Transfer) Save(ctx context.Context, name string, src io.Reader) error {
	return t.try(func() error { return t.add(ctx, entry{name: name, content: src}) })
}

// try runs step unless the transfer is over, and ends it if step fails.
func (t *Transfer) try(step func() error) error {
	if t.err != nil {
		return t.err
	}
	return t.check(step())
}

func (t *Transfer) check(err error) error {
	if err == nil {
		return nil
	}
	if cleanup := t.Close(); cleanup != nil {
		err = errors.Join(err, cleanup)
	}
	t.err, t.files, t.skipped, t.bytes = err, nil, nil, 0
	return err
}

// An entry is something that a sender wants stored.
type entry struct {
	name     string
	mode     fs.FileMode
	size     int64 // as claimed: good for refusing early, and for nothing else
	content  io.Reader
	target   string // of a link
	hardLink bool
}

func (t *Transfer) add(ctx context.Context, e entry) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := t.count(); err != nil {
		return err
	}
	name, err := cleanName(e.name)
	if err != nil {
		return err
	}
	if depth := int64(strings.Count(name, "/") + 1); depth > t.bounds.depth {
		return &ExceededError{Resource: Depth, Limit: t.bounds.depth, Observed: depth}
	}
	if t.takenEarly(name) {
		return createError(name, fs.ErrExist)
	}
	switch {
	case e.mode.IsDir():
		return t.makeFolder(name)
	case name == ".":
		return invalid("name %.80q: want the name of a file", e.name)
	case e.hardLink || e.mode.Type() == fs.ModeSymlink:
		return t.addLink(ctx, name, e)
	case e.mode.IsRegular():
		return t.addFile(ctx, name, e)
	default:
		return invalid("%.80q is a device, pipe or other special file; leave it out", name)
	}
}

// takenEarly reports whether a ledger's transfer can already tell that name cannot be
// committed, so that nobody charges for it.
func (t *Transfer) takenEarly(name string) bool {
	top, _, _ := strings.Cut(name, "/")
	if t.scope == (Scope{}) || t.folders[top] {
		return false
	}
	_, err := t.dest.Lstat(top)
	return err == nil
}

func (t *Transfer) count() error {
	t.entries++
	if t.entries > t.bounds.files {
		return &ExceededError{Resource: Files, Limit: t.bounds.files, Observed: t.entries}
	}
	return nil
}

// makeParent makes the folders that name implies. It never goes through
// something that is there already, so never through a link.
func (t *Transfer) makeParent(name string) error {
	parent := path.Dir(name)
	if t.folders[parent] {
		return nil
	}
	if err := t.count(); err != nil {
		return err
	}
	return t.makeFolder(parent)
}

func (t *Transfer) makeFolder(name string) error {
	if t.folders[name] {
		return nil
	}
	if err := t.makeParent(name); err != nil {
		return err
	}
	t.folders[name] = true
	return createError(name, t.stage.Mkdir(name, 0o755))
}

func (t *Transfer) addFile(ctx context.Context, name string, e entry) error {
	src := &meter{ctx: ctx, src: e.content, resource: FileBytes, limit: t.bounds.fileBytes}
	if t.bounds.totalBytes-t.bytes < t.bounds.fileBytes {
		src.resource, src.used, src.limit = TotalBytes, t.bytes, t.bounds.totalBytes
	}
	if c := t.ceiling; c != nil && c.Limit-c.Observed-t.bytes < src.limit-src.used {
		src.resource, src.scope, src.used, src.limit = c.Resource, c.Scope, c.Observed+t.bytes, c.Limit
	}
	if e.size > src.limit-src.used {
		return &ExceededError{Resource: src.resource, Scope: src.scope, Limit: src.limit, Observed: saturate.Add(src.used, e.size)}
	}
	if err := t.makeParent(name); err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if e.mode&0o100 != 0 {
		mode = 0o755
	}
	f, err := t.stage.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return createError(name, err)
	}
	n, err := io.Copy(f, src)
	t.bytes += n
	t.files = append(t.files, File{Name: name, Size: n})
	return cmp.Or(err, f.Close())
}

func (t *Transfer) addLink(ctx context.Context, name string, e entry) error {
	switch {
	case t.bounds.links == RefuseLinks:
		return invalid("%.80q is a link; leave it out", name)
	case t.bounds.links == SkipLinks:
		t.skipped = append(t.skipped, name)
		return nil
	case e.hardLink:
		return t.addCopy(ctx, name, e)
	}
	target, err := cleanTarget(name, e.target)
	if err != nil {
		return err
	}
	if err := t.makeParent(name); err != nil {
		return err
	}
	return createError(name, t.stage.Symlink(target, name))
}

// addCopy stores a hard link as a copy, which is what it will cost whoever
// reads or exports the folder.
func (t *Transfer) addCopy(ctx context.Context, name string, e entry) error {
	target, err := cleanName(e.target)
	if err != nil {
		return err
	}
	info, err := t.stage.Lstat(target)
	if err != nil || !info.Mode().IsRegular() {
		return invalid("link %.80q: its target is not an earlier file", name)
	}
	original, err := t.stage.Open(target)
	if err != nil {
		return wrap(err)
	}
	defer original.Close()
	return t.addFile(ctx, name, entry{mode: info.Mode(), size: info.Size(), content: original})
}

func createError(name string, err error) error {
	if errors.Is(err, fs.ErrExist) {
		return invalid("name %.80q: %w; rename one of them", name, fs.ErrExist)
	}
	return wrap(err)
}
