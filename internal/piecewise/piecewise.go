// Package piecewise sends large amounts in pieces. Nothing can see the progress
// inside one call, so whoever bounds the time without progress needs short calls.
package piecewise

import (
	"io"
	"io/fs"
	"math"
)

// Write passes p to write in pieces of at most size bytes.
func Write(p []byte, size int, write func([]byte) (int, error)) (written int, err error) {
	for {
		n, err := write(p[written:][:min(len(p)-written, size)])
		written += n
		if err != nil || written == len(p) {
			return written, err
		}
	}
}

// IsFile reports whether r is a regular file or a limited part of one. Any other
// source may trickle, and take for ever to fill a piece.
func IsFile(r io.Reader) bool {
	f, ok := limited(r).R.(fs.File)
	if !ok {
		return false
	}
	info, err := f.Stat()
	return err == nil && info.Mode().IsRegular()
}

// SendFile passes a file to readFrom in pieces, each of which can still use sendfile.
func SendFile(r io.Reader, size int64, readFrom func(io.Reader) (int64, error)) (written int64, err error) {
	whole := limited(r) // package net looks through one LimitedReader, and no more
	for whole.N > 0 {
		size := min(whole.N, size)
		n, err := readFrom(&io.LimitedReader{R: whole.R, N: size})
		written, whole.N = written+n, whole.N-n
		if err != nil || n < size {
			return written, err
		}
	}
	return written, nil
}

func limited(r io.Reader) *io.LimitedReader {
	if whole, ok := r.(*io.LimitedReader); ok {
		return whole
	}
	return &io.LimitedReader{R: r, N: math.MaxInt64}
}
