package quota_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"mime/multipart"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/weir/weir/capacity/quota"
)

func ok(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func exceeded(t *testing.T, err error, resource quota.Resource) *quota.ExceededError {
	t.Helper()
	e, is := errors.AsType[*quota.ExceededError](err)
	if !is || e.Resource != resource || e.Observed <= e.Limit || errors.Is(err, quota.ErrInvalid) {
		t.Fatalf("got %v, want too many %s", err, resource)
	}
	return e
}

func begin(t *testing.T, dir string, limits quota.Limits) *quota.Transfer {
	t.Helper()
	limits.TotalBytes = cmp.Or(limits.TotalBytes, 1<<30)
	transfer, err := quota.Begin(dir, limits)
	ok(t, err)
	t.Cleanup(func() { ok(t, transfer.Close()) })
	return transfer
}

// contents maps each path under dir to its text, "/" or "-> target".
func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	found := map[string]string{}
	ok(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
		case e.IsDir():
			found[name] = "/"
		case e.Type() == fs.ModeSymlink:
			found[name], err = os.Readlink(filepath.Join(dir, name))
			found[name] = "-> " + found[name]
		default:
			var text []byte
			text, err = os.ReadFile(filepath.Join(dir, name))
			found[name] = string(text)
		}
		return err
	}))
	return found
}

func wantContents(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	if got := contents(t, dir); !maps.Equal(got, want) {
		t.Errorf("the folder holds %.40q, want %q", got, want)
	}
}

// An endless stream repeats its pattern and counts what is read.
type endless struct {
	pattern []byte
	read    int
}

func (e *endless) Read(p []byte) (int, error) {
	if e.read > 64<<20 {
		return 0, errors.New("nothing stopped the endless stream")
	}
	for i := range p {
		p[i] = e.pattern[(e.read+i)%len(e.pattern)]
	}
	e.read += len(p)
	return len(p), nil
}

func TestCopyStopsOneBytePastTheLimit(t *testing.T) {
	for _, limit := range []int64{0, 1, 100_000} {
		src := &endless{pattern: []byte("x")}
		var dst bytes.Buffer
		n, err := quota.Copy(t.Context(), &dst, src, limit)
		_ = exceeded(t, err, quota.FileBytes)
		if n != limit || int64(dst.Len()) != limit || int64(src.read) != limit+1 {
			t.Errorf("limit %d: wrote %d, read %d", limit, n, src.read)
		}
		if n, err := quota.Copy(t.Context(), io.Discard, iotest.DataErrReader(&dst), limit); n != limit || err != nil {
			t.Errorf("exactly %d bytes: %d, %v", limit, n, err)
		}
	}
}

func TestFilesAppearOnlyAtCommit(t *testing.T) {
	dir := t.TempDir()
	transfer := begin(t, dir, quota.Limits{FileBytes: 3, TotalBytes: 5, Files: 3})
	ok(t, transfer.Save(t.Context(), "a", strings.NewReader("one")))
	ok(t, transfer.Save(t.Context(), "./b/c", strings.NewReader("22")))
	if _, err := os.Stat(filepath.Join(dir, "a")); err == nil {
		t.Error("a file is visible before Commit")
	}
	ok(t, transfer.Commit())
	ok(t, transfer.Close())
	wantContents(t, dir, map[string]string{"a": "one", "b": "/", "b/c": "22"})
	if want := []quota.File{{"a", 3}, {"b/c", 2}}; !slices.Equal(transfer.Files(), want) || transfer.Bytes() != 5 {
		t.Errorf("got %v, %d bytes", transfer.Files(), transfer.Bytes())
	}
}

func TestAnIgnoredFailureStillLeavesNothing(t *testing.T) {
	for resource, limits := range map[quota.Resource]quota.Limits{
		quota.FileBytes: {FileBytes: 4}, quota.TotalBytes: {TotalBytes: 7}, quota.Files: {Files: 2}, quota.Depth: {Depth: 1},
	} {
		dir := t.TempDir()
		transfer := begin(t, dir, limits)
		ok(t, transfer.Save(t.Context(), "a", strings.NewReader("one")))
		_ = transfer.Save(t.Context(), "b/c", strings.NewReader("three"))
		wantContents(t, dir, nil)
		_ = exceeded(t, transfer.Commit(), resource)
	}
}

func TestInterruptedTransfersLeaveNothing(t *testing.T) {
	dir := t.TempDir()
	cut := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
	if err := begin(t, dir, quota.Limits{}).Save(t.Context(), "cut", cut); !errors.Is(err, quota.ErrInvalid) || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a broken stream: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := begin(t, dir, quota.Limits{}).Save(ctx, "late", strings.NewReader("x")); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled transfer: %v", err)
	}
	dropped := begin(t, dir, quota.Limits{})
	ok(t, dropped.Save(t.Context(), "dropped", strings.NewReader("x")))
	ok(t, dropped.Close())
	if dropped.Commit() == nil {
		t.Error("Commit succeeded after Close")
	}
	wantContents(t, dir, nil)
}

func TestReadErrorsAreNotRepeated(t *testing.T) {
	cause := errors.New("read tcp 192.0.2.1:443->203.0.113.7:50001: connection reset by peer")
	_, err := quota.Copy(t.Context(), io.Discard, iotest.ErrReader(cause), 10)
	if !errors.Is(err, cause) || strings.Contains(err.Error(), "203.0.113.7") {
		t.Errorf("got %v", err)
	}
}

func TestCommitReplacesNothing(t *testing.T) {
	for _, name := range []string{"taken", "taken/inner"} {
		dir := t.TempDir()
		var winners atomic.Int64
		var wg sync.WaitGroup
		for _, own := range []string{"a", "b", "c", "d"} {
			transfer := begin(t, dir, quota.Limits{})
			ok(t, transfer.Save(t.Context(), own, strings.NewReader(own)))
			ok(t, transfer.Save(t.Context(), name, strings.NewReader(own)))
			wg.Go(func() {
				if err := transfer.Commit(); err == nil {
					winners.Add(1)
				} else if !errors.Is(err, fs.ErrExist) {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		got := contents(t, dir)
		if winner := got[name]; winners.Load() != 1 || got[winner] != winner || len(got) != 2+strings.Count(name, "/") {
			t.Errorf("%d winners left %q", winners.Load(), got)
		}
	}
}

func TestSweepRemovesOnlyOldPartialFiles(t *testing.T) {
	dir := t.TempDir()
	long := time.Now().Add(-48 * time.Hour)
	for _, name := range []string{".weir-partial-CRASHED", "kept"} {
		ok(t, os.MkdirAll(filepath.Join(dir, name, "half"), 0o755))
		ok(t, os.Chtimes(filepath.Join(dir, name), long, long))
	}
	running := begin(t, dir, quota.Limits{})
	ok(t, running.Save(t.Context(), "new", strings.NewReader("x")))
	if quota.Sweep(dir, 0) == nil {
		t.Error("an age of zero was taken for every transfer")
	}
	ok(t, quota.Sweep(dir, 24*time.Hour))
	ok(t, running.Commit())
	wantContents(t, dir, map[string]string{"kept": "/", "kept/half": "/", "new": "x"})
}

func TestSaveForm(t *testing.T) {
	const contentType = "multipart/form-data; boundary=edge"
	form := func(note string, cut int, names ...string) io.Reader {
		var body bytes.Buffer
		w := multipart.NewWriter(&body)
		ok(t, w.SetBoundary("edge"))
		ok(t, w.WriteField("note", note))
		for _, name := range names {
			part, err := w.CreateFormFile("file", name)
			ok(t, err)
			_, _ = io.WriteString(part, "data")
		}
		ok(t, w.Close())
		body.Truncate(body.Len() - cut)
		return &body
	}
	dir := t.TempDir()
	limits := quota.Limits{Files: 2}
	_, err := begin(t, dir, limits).SaveForm(t.Context(), contentType, form("", 0, "a", "b", "c"))
	_ = exceeded(t, err, quota.Files)
	_, err = begin(t, dir, quota.Limits{Files: 2, TotalBytes: 10}).SaveForm(t.Context(), contentType, &endless{pattern: []byte("preamble\r\n")})
	_ = exceeded(t, err, quota.ArchiveBytes)
	if _, err := begin(t, dir, limits).SaveForm(t.Context(), "application/json", form("", 0)); !errors.Is(err, quota.ErrInvalid) {
		t.Errorf("another content type: %v", err)
	}
	for name, bad := range map[string]io.Reader{
		"long value": form(strings.Repeat("x", 2<<20), 0), "cut short": form("", 10, "a"), "no end": form("", 4, "a"), "twice": form("", 0, "a", "a"),
	} {
		if _, err := begin(t, dir, limits).SaveForm(t.Context(), contentType, bad); !errors.Is(err, quota.ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
	transfer := begin(t, dir, limits)
	values, err := transfer.SaveForm(t.Context(), contentType, form("hello", 0, "../../a.txt", `C:\Users\me\b.txt`))
	if err != nil || !slices.Equal(values["note"], []string{"hello"}) {
		t.Fatalf("got %v, %v", values, err)
	}
	ok(t, transfer.Commit())
	wantContents(t, dir, map[string]string{"a.txt": "data", "b.txt": "data"})
}

func TestBadLimits(t *testing.T) {
	for want, limits := range map[string]quota.Limits{"Limits.Files: -2": {Files: -2}, "Limits.Links: 9": {Links: 9}} {
		if _, err := quota.Begin(t.TempDir(), limits); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
