package quota

import (
	"archive/zip"
	"context"
	"io"
	"io/fs"
	"math"
	"strings"

	"github.com/weir/weir/capacity/internal/saturate"
)

// ExtractZip unpacks a zip archive of the given size into the transfer, by the
// same rules as [Transfer.ExtractTarGz]. A zip's index is at its end, so an
// upload has to be stored first; [Copy] can bound that.
func (t *Transfer) ExtractZip(ctx context.Context, src io.ReaderAt, size int64) error {
	return t.try(func() error {
		if limit := t.bounds.archiveBytes(); size > limit {
			return &ExceededError{Resource: ArchiveBytes, Limit: limit, Observed: size}
		}
		// archive/zip holds the whole index in memory, however few entries
		// the archive claims to have, so it may read only so much.
		index := &indexMeter{src: src, limit: t.bounds.headerBytes(512)}
		archive, err := zip.NewReader(index, size)
		if err != nil {
			return readError(ctx, err)
		}
		index.limit = math.MaxInt64
		if err := t.checkClaims(archive.File, size); err != nil {
			return err
		}
		for _, f := range archive.File {
			if err := t.addZipFile(ctx, f); err != nil {
				return err
			}
		}
		return nil
	})
}

type indexMeter struct {
	src         io.ReaderAt
	used, limit int64
}

func (m *indexMeter) ReadAt(p []byte, offset int64) (int, error) {
	m.used += int64(len(p))
	if m.used > m.limit {
		return 0, &ExceededError{Resource: ArchiveBytes, Limit: m.limit, Observed: m.used}
	}
	return m.src.ReadAt(p, offset)
}

// checkClaims refuses, before anything is written, an archive that is too
// large by its own account.
func (t *Transfer) checkClaims(files []*zip.File, size int64) error {
	if n := t.entries + int64(len(files)); n > t.bounds.files {
		return &ExceededError{Resource: Files, Limit: t.bounds.files, Observed: n}
	}
	packed, total := int64(0), t.bytes
	for _, f := range files {
		packed = saturate.Add(packed, claim(f.CompressedSize64))
		total = saturate.Add(total, claim(f.UncompressedSize64))
	}
	if total > t.bounds.totalBytes {
		return &ExceededError{Resource: TotalBytes, Limit: t.bounds.totalBytes, Observed: total}
	}
	// Entries that share their data could have it decoded thousands of times.
	if packed > size {
		return invalid("the zip's entries overlap or run past its end")
	}
	return nil
}

func claim(size uint64) int64 { return int64(min(size, math.MaxInt64)) }

func (t *Transfer) addZipFile(ctx context.Context, f *zip.File) error {
	// Some Windows programs separate with backslashes, against the standard.
	e := entry{name: strings.ReplaceAll(f.Name, `\`, "/"), mode: f.Mode(), size: claim(f.UncompressedSize64)}
	if strings.HasSuffix(e.name, "/") {
		e.mode = fs.ModeDir
	}
	if encrypted := f.Flags&1 != 0; encrypted {
		return invalid("%.80q is encrypted; pack it without a password", f.Name)
	}
	content, err := f.Open()
	if err != nil {
		return readError(ctx, err)
	}
	defer content.Close()
	e.content = content
	if e.mode.Type() == fs.ModeSymlink {
		target, err := io.ReadAll(io.LimitReader(content, maxPath+1))
		if err != nil {
			return readError(ctx, err)
		}
		e.target = string(target)
	}
	return t.add(ctx, e)
}
