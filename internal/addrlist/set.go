// Package addrlist reads lists of IP addresses, as they are published and as
// people save them, into immutable sets.
package addrlist

import (
	"fmt"
	"net/netip"

	"github.com/gaissmai/bart"
	"go4.org/netipx"

	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/wholefile"
)

const (
	// maxPrefixes bounds one set, counting repeats so that it bounds the time
	// to load as well.
	maxPrefixes = 5_000_000
	maxFileMiB  = 256
)

// Set is an immutable set of addresses, safe for concurrent use. A nil Set is
// empty.
type Set struct {
	table bart.Lite
}

// Contains reports whether a is in the set. An IPv4-mapped address counts as
// IPv4 and a zone is ignored. Other IPv6 forms that carry an IPv4 address
// (NAT64, 6to4, Teredo) match IPv6 entries only. The zero Addr is in no set.
func (s *Set) Contains(a netip.Addr) bool {
	return s != nil && s.table.Contains(a.Unmap())
}

// Len returns the number of distinct prefixes that the set was built from.
func (s *Set) Len() int {
	if s == nil {
		return 0
	}
	return s.table.Size()
}

// Load builds one set from inline entries (see [ParseEntry]) and list files.
// It returns nil when there are neither.
//
// Faults are recorded against setting[i] for an entry, and filesSetting[i] for
// a file. After any fault the set is incomplete and must not be put in force.
func Load(setting string, entries []string, filesSetting string, files []string, faults *fault.List) *Set {
	if len(entries) == 0 && len(files) == 0 {
		return nil
	}
	b := builder{set: new(Set), limit: maxPrefixes}
	for i, entry := range entries {
		faults.Add(fmt.Sprintf("%s[%d]", setting, i), b.add(entry))
	}
	for i, path := range files {
		setting := fmt.Sprintf("%s[%d]", filesSetting, i)
		data, err := wholefile.Read(path, maxFileMiB)
		faults.Add(setting, err)
		if err == nil {
			for _, err := range b.addFile(path, data) {
				faults.Add(setting, err)
			}
		}
	}
	return b.set
}

// LoadTrusted is [Load] for the peers that may speak for other clients. It is
// a fault for the entries to cover all of IPv4 or IPv6, alone or together.
func LoadTrusted(setting string, entries []string, faults *fault.List) *Set {
	const remedy = "so any client could choose its own address; list only your proxies"
	var union netipx.IPSetBuilder
	for i, entry := range entries {
		prefixes, _ := ParseEntry(entry) // Load reports the error
		for _, p := range prefixes {
			if p.Bits() == 0 {
				faults.Addf(fmt.Sprintf("%s[%d]", setting, i), "%q: trusts all of %s, %s", entry, family(p), remedy)
			} else {
				union.AddPrefix(p)
			}
		}
	}
	merged, _ := union.IPSet() // fails only for invalid prefixes
	for _, p := range merged.Prefixes() {
		if p.Bits() == 0 {
			faults.Addf(setting, "together the entries trust all of %s, %s", family(p), remedy)
		}
	}
	return Load(setting, entries, "", nil, faults)
}

func family(p netip.Prefix) string {
	if p.Addr().Is4() {
		return "IPv4"
	}
	return "IPv6"
}

// builder fills a set, up to a limit.
type builder struct {
	set     *Set
	limit   int
	added   int
	scratch []netip.Prefix
}

func (b *builder) full() bool { return b.added > b.limit }

func (b *builder) add(entry string) (err error) {
	if b.scratch, err = appendEntry(b.scratch[:0], entry); err != nil {
		return err
	}
	if b.added += len(b.scratch); b.full() {
		return fmt.Errorf("the list is over the limit of %d prefixes; merge neighbours into wider ones", b.limit)
	}
	for _, p := range b.scratch {
		b.set.table.Insert(p)
	}
	return nil
}
