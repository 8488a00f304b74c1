package fault

import (
	"errors"
	"fmt"
	"io"
	"testing"
)

func TestEmptyListIsNoError(t *testing.T) {
	var l List
	l.Add("http", nil)
	if err := l.Err(); err != nil {
		t.Fatalf("Err() = %v", err)
	}
}

func TestFaultsKeepTheirPathsThroughNestingAndWrapping(t *testing.T) {
	var inner, outer List
	inner.Addf("rate", "%q: want COUNT/PERIOD", "10")
	inner.Addf("", "no key")
	outer.Add("limits[1]", fmt.Errorf("admission: %w", inner.Err()))
	outer.Add("deny", &Error{"[2]", "reversed"})
	outer.Add("", errors.Join(&Error{"mode", "unknown"}, io.EOF))
	outer.Add("deny_files[0]", fmt.Errorf("read drop.txt: %w", io.EOF))

	const want = `limits[1].rate: "10": want COUNT/PERIOD
limits[1]: no key
deny[2]: reversed
mode: unknown
EOF
deny_files[0]: read drop.txt: EOF`
	err := outer.Err()
	if err.Error() != want {
		t.Errorf("got\n%v\nwant\n%s", err, want)
	}
	if got := Split(err); len(got) != 6 || got[2].Setting != "deny[2]" {
		t.Errorf("Split = %v", got)
	}
	if first, ok := errors.AsType[*Error](err); !ok || first.Setting != "limits[1].rate" {
		t.Errorf("errors.As found %v", first)
	}
	if inner[0].Setting != "rate" {
		t.Errorf("Add changed its argument to %q", inner[0].Setting)
	}
}
