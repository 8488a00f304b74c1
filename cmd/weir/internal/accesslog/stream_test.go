package accesslog

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

var epoch = time.Date(2025, 10, 10, 0, 0, 0, 0, time.UTC)

// lines returns a log with a request at each of the given seconds.
func lines(seconds ...int) string {
	var b strings.Builder
	for _, s := range seconds {
		fmt.Fprintf(&b, "192.0.2.1 - - [%s] \"GET / HTTP/1.1\" 200 5\n", epoch.Add(time.Duration(s)*time.Second).Format(timeLayouts[0]))
	}
	return b.String()
}

func zipped(text string) string {
	var b bytes.Buffer
	z := gzip.NewWriter(&b)
	_, _ = io.WriteString(z, text)
	_ = z.Close()
	return b.String()
}

func drain(texts ...string) (seconds []int, _ Counts, _ error) {
	var logs []Log
	for i, text := range texts {
		logs = append(logs, Log{fmt.Sprint("log", i), iotest.HalfReader(strings.NewReader(text))})
	}
	s, err := Open(Options{ClientHeader: xff}, logs...)
	for err == nil {
		var e Entry
		if e, err = s.Next(); err == nil {
			seconds = append(seconds, int(e.Start.Sub(epoch)/time.Second))
		} else if errors.Is(err, io.EOF) {
			return seconds, s.Counts, nil
		}
	}
	return nil, Counts{}, err
}

//go:embed testdata/three.log.bz2
var bzipped string // lines(1, 2, 3)

func TestALogReadsTheSameHoweverItWasSaved(t *testing.T) {
	text := lines(1, 2, 3)
	for name, variant := range map[string]string{
		"gzip":              zipped(text),
		"bzip2":             bzipped,
		"two gzip members":  zipped(lines(1)) + zipped(lines(2, 3)),
		"BOM and CRLF":      "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":                strings.ReplaceAll(text, "\n", "\r"),
		"UTF-16":            "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00",
		"blank lines":       "\n" + strings.ReplaceAll(text, "\n", " \n\n"),
		"no last line end":  strings.TrimSpace(text),
		"copytruncate hole": strings.Repeat("\x00", 2*maxLine) + text,
	} {
		if got, counts, err := drain(variant); err != nil || !slices.Equal(got, []int{1, 2, 3}) || counts != (Counts{Lines: 3}) {
			t.Errorf("%s: got %v, %+v, %v", name, got, counts, err)
		}
	}
}

func TestUnreadableLinesAreCountedAndTheFirstIsShownEscaped(t *testing.T) {
	got, counts, err := drain(lines(1) + "\r\n\x1b[2Jé\n" + strings.Repeat("x", 3*maxLine) + "\n" + lines(2))
	want := Counts{Lines: 4, Unreadable: 2, FirstUnreadable: &BadLine{"log0", 3, errFormat.Error(), `"\x1b[2J\u00e9"`}}
	if err != nil || !slices.Equal(got, []int{1, 2}) || !reflect.DeepEqual(counts, want) {
		t.Errorf("got %v, %+v, %v", got, counts.FirstUnreadable, err)
	}
}

func TestADamagedOrForeignArchiveIsAnError(t *testing.T) {
	whole := zipped(lines(1, 2, 3))
	for text, want := range map[string]string{
		whole[:len(whole)-9]: "log0: damaged or cut short", bzipped[:len(bzipped)-9]: "log0: damaged or cut short", "\x28\xb5\x2f\xfd...": "not with gzip",
	} {
		if _, _, err := drain(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func span(from, to int) (seconds []int) {
	for s := from; s < to; s++ {
		seconds = append(seconds, s)
	}
	return seconds
}

func TestLogsAreMergedAndPutInOrder(t *testing.T) {
	const n, future = windowEntries + 100, 1 << 28
	older := span(0, n)
	slices.Reverse(older[100:5000])
	got, counts, err := drain(lines(span(n, n+10)...), lines(slices.Insert(older, 1, future)...))
	if err != nil || !slices.Equal(got, append(span(0, n+10), future)) || counts.Moved+counts.TooLate != 0 {
		t.Errorf("got %d entries, %+v, %v", len(got), counts, err)
	}
}

func TestLinesBeyondTheWindowAreMovedALittleOrLeftOut(t *testing.T) {
	got, counts, err := drain(strings.Repeat(lines(1000), windowEntries) + lines(990, 0))
	if err != nil || !slices.IsSorted(got) || len(got) != windowEntries+1 || counts.Moved != 1 || counts.TooLate != 1 {
		t.Errorf("got %d entries, %+v, %v", len(got), counts, err)
	}
}

// Time never goes back, and every line is accounted for.
func FuzzStream(f *testing.F) {
	f.Add(lines(3, 1)+"junk", zipped(lines(2)))
	f.Add("\xff\xfe{\x00}\x00", readable[6][0])
	f.Fuzz(func(t *testing.T, a, b string) {
		got, c, err := drain(a, b)
		if err == nil && (!slices.IsSorted(got) || c.Lines != int64(len(got))+c.Unreadable+c.NotRequests+c.TooLate) {
			t.Fatalf("got %v, %+v", got, c)
		}
	})
}
