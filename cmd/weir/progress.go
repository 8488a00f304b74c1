package main

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"
)

// progress shows on one line of a terminal how much of the logs has been read.
type progress struct {
	terminal    io.Writer // nil to show nothing
	read, total int64
	unsized     bool // one of the logs is a pipe
	due         time.Time
	width       int
}

func stat(stream any) (fs.FileInfo, bool) {
	f, ok := stream.(*os.File)
	if !ok {
		return nil, false
	}
	info, err := f.Stat()
	return info, err == nil
}

func isTerminal(stream any) bool {
	info, ok := stat(stream)
	null, _ := os.Stat(os.DevNull)
	return ok && info.Mode()&fs.ModeCharDevice != 0 && !os.SameFile(info, null)
}

// track returns r, counted.
func (p *progress) track(r io.Reader) io.Reader {
	if p.terminal == nil {
		return r
	}
	if info, ok := stat(r); ok && info.Mode().IsRegular() {
		p.total += info.Size()
	} else {
		p.unsized = true
	}
	return trackedReader{r, p}
}

type trackedReader struct {
	r io.Reader
	p *progress
}

func (t trackedReader) Read(b []byte) (int, error) {
	n, err := t.r.Read(b)
	t.p.add(n)
	return n, err
}

func (p *progress) add(n int) {
	p.read += int64(n)
	now := time.Now()
	if now.Before(p.due) {
		return
	}
	p.due = now.Add(200 * time.Millisecond)
	line := fmt.Sprintf("replaying: %.1f MiB", float64(p.read)/(1<<20))
	if !p.unsized && p.total > 0 {
		line += fmt.Sprintf(" (%d%%)", min(100*p.read/p.total, 100))
	}
	fmt.Fprint(p.terminal, "\r", line)
	p.width = len(line)
}

func (p *progress) clear() {
	if p.width > 0 {
		fmt.Fprint(p.terminal, "\r", strings.Repeat(" ", p.width), "\r")
	}
}
