package tcpguard_test

import (
	"bytes"
	"errors"
	"reflect"
	"testing"

	"github.com/weir/weir/tcpguard"
)

// FuzzParseHeader checks that the answer does not depend on how the bytes were
// cut or on what follows the header, and that the wait for more is bounded.
func FuzzParseHeader(f *testing.F) {
	for _, tc := range goodHeaders {
		f.Add([]byte(tc.header + "data"))
	}
	for _, header := range badHeaders {
		f.Add([]byte(header))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		header, size, err := tcpguard.ParseHeader(b)
		if errors.Is(err, tcpguard.ErrShortHeader) && len(b) >= 16+4096 {
			t.Fatalf("still waiting after %d bytes", len(b))
		}
		if err != nil {
			return
		}
		for n := range size {
			if _, _, err := tcpguard.ParseHeader(b[:n]); !errors.Is(err, tcpguard.ErrShortHeader) {
				t.Fatalf("the first %d of %d bytes: %v, want a wait for more", n, size, err)
			}
		}
		alone, n, err := tcpguard.ParseHeader(bytes.Clone(b[:size]))
		if err != nil || n != size || !reflect.DeepEqual(alone, header) {
			t.Fatalf("alone: %+v, %d, %v; with data: %+v, %d", alone, n, err, header, size)
		}
	})
}

func FuzzPrefixText(f *testing.F) {
	for _, seed := range []string{"SSH-", "hex:1603", "hex:1", "\xff", "é", "\r\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		prefixes := []tcpguard.Prefix{tcpguard.Prefix(s), ""}
		_ = prefixes[1].UnmarshalText([]byte(s)) // on an error it stays empty
		for _, p := range prefixes {
			var back tcpguard.Prefix
			text, _ := p.MarshalText()
			if err := back.UnmarshalText(text); err != nil || back != p {
				t.Fatalf("%q became %q, and then %q, %v", p, text, back, err)
			}
		}
	})
}
