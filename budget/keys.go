package budget

import (
	"cmp"

	"github.com/weir/weir/internal/fault"
)

// None turns off a number for which zero means the default. A policy file
// spells it "none".
const None = -1

// Auto is a Concurrency, in package admission, that has weir find the
// cap. A policy file spells it "auto".
const Auto = -2

// Keys bounds a key table. A key takes 42 bytes, or up to 440 in a sliding window.
// A table starts empty and grows as it must.
type Keys struct {
	// Max is the most keys tracked at once; by default 1,048,576. A few
	// newcomers find no room from about 95% of Max on.
	Max int `yaml:"max"`

	// Reserve is the part of Max that only critical work may take; by default
	// 1/64 of it. It may be [None].
	Reserve int `yaml:"reserve" weir:"none"`

	// OverflowRows is the number of shared budgets for newcomers that find no
	// room; by default 4,096. A newcomer's IPv4 /16, IPv6 /32 or identity
	// picks its row, so whoever fills the table drains only their own rows.
	OverflowRows int `yaml:"overflow_rows"`

	// WhenFull says what becomes of such newcomers; by default [Overflow].
	WhenFull WhenFull `yaml:"when_full"`
}

// WhenFull says what becomes of a new key when there is no room for it.
type WhenFull string

// The ways to treat a newcomer.
const (
	Overflow WhenFull = "overflow" // judge it on an overflow row
	Refuse   WhenFull = "refuse"   // turn it away
)

// Resolve returns k with its defaults filled in, or an error that names each
// bad setting.
func (k Keys) Resolve() (Keys, error) {
	const maxKeys, maxRows = 1 << 30, 1 << 20
	k.Max = cmp.Or(k.Max, 1<<20)
	k.Reserve = cmp.Or(k.Reserve, max(k.Max/64, 0), None)
	k.OverflowRows = cmp.Or(k.OverflowRows, 4096)

	var faults fault.List
	if k.Max < 1 || k.Max > maxKeys {
		faults.Addf("max", "%d is out of range; want 1 to %d", k.Max, maxKeys)
	} else if k.Reserve < None || k.Reserve >= k.Max {
		faults.Addf("reserve", "%d is out of range; want less than max (%d), or none", k.Reserve, k.Max)
	}
	if k.OverflowRows < 1 || k.OverflowRows > maxRows {
		faults.Addf("overflow_rows", "%d is out of range; want 1 to %d, or when_full: refuse for no rows", k.OverflowRows, maxRows)
	}
	k.WhenFull = fault.OneOf(&faults, "when_full", k.WhenFull, Overflow, Refuse)
	return k, faults.Err()
}
