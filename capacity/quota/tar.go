package quota

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"io/fs"
)

// ExtractTarGz streams a gzip-compressed tar archive into the transfer.
//
// Of an entry's attributes only its owner's right to execute is kept. Devices,
// pipes, repeated names and names that leave the folder fail the transfer.
// Archives within the archive stay packed.
func (t *Transfer) ExtractTarGz(ctx context.Context, src io.Reader) error {
	// Both sides of gzip are metered: either can run on for ever without
	// yielding a byte of any file.
	metered := func(r io.Reader) io.Reader {
		return &meter{ctx: ctx, src: r, resource: ArchiveBytes, limit: t.bounds.archiveBytes()}
	}
	return t.try(func() error {
		unpacked, err := gzip.NewReader(metered(src))
		if err != nil {
			return readError(ctx, err)
		}
		stream := metered(unpacked)
		archive := tar.NewReader(stream)
		for {
			header, err := archive.Next()
			if err == io.EOF {
				break
			}
			if err != nil {
				return readError(ctx, err)
			}
			if header.Typeflag == tar.TypeXGlobalHeader {
				continue
			}
			if err := t.add(ctx, tarEntry(header, archive)); err != nil {
				return err
			}
		}
		// The checksum comes last. Padding after it reads as a bad header.
		if _, err := io.Copy(io.Discard, stream); !errors.Is(err, gzip.ErrHeader) {
			return err
		}
		return nil
	})
}

func tarEntry(h *tar.Header, content io.Reader) entry {
	e := entry{name: h.Name, mode: fs.FileMode(h.Mode) & fs.ModePerm, size: h.Size, content: content, target: h.Linkname}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
	case tar.TypeDir:
		e.mode |= fs.ModeDir
	case tar.TypeSymlink:
		e.mode |= fs.ModeSymlink
	case tar.TypeLink:
		e.hardLink = true
	default:
		e.mode |= fs.ModeIrregular
	}
	return e
}
