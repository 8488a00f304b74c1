package textfile

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestTextIsUTF8WithPlainLineEnds(t *testing.T) {
	for data, want := range map[string]string{
		"":                         "",
		"a":                        "a",
		"\ufeffa\r\nb\rc\r\r\n":    "a\nb\nc\n\n",
		"Z\xfcrich":                "Z\xfcrich",
		"\xff\xfea\x00\r\x00":      "a\n",
		"\xfe\xff\xd8\x3d\xde\x00": "\U0001f600",
		"a\x00\xfc\x00":            "a\x00\xfc\x00", // UTF-16 only with a mark
		"\xff\xfe1\x007":           "1\ufffd",       // half a character does not vanish
	} {
		if got := Decode([]byte(data)); got != want {
			t.Errorf("%q: got %q, want %q", data, got, want)
		}
		got, err := io.ReadAll(iotest.OneByteReader(NewReader(iotest.OneByteReader(strings.NewReader(data)))))
		if string(got) != want || err != nil {
			t.Errorf("%q a byte at a time: got %q, %v; want %q", data, got, err, want)
		}
	}
}
