package addrlist

import (
	"fmt"

	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/wholefile"
)

const (
	maxEntries = 5_000_000 // in one set
	maxFileMiB = 256
)

// Load builds one set from inline entries (see [ParseEntry]) and list files.
// It returns nil when there are neither.
//
// Faults are recorded against setting[i] for an entry, and filesSetting[i] for
// a file. After any fault the set is incomplete and must not be put in force.
func Load(setting string, entries []string, filesSetting string, files []string, faults *fault.List) *Set {
	if len(entries) == 0 && len(files) == 0 {
		return nil
	}
	b := builder{limit: maxEntries}
	for i := 0; i < len(entries) && !b.full(); i++ {
		if err := b.add(entries[i]); err != nil {
			faults.Add(fmt.Sprintf("%s[%d]", setting, i), err)
		}
	}
	for i := 0; i < len(files) && !b.full(); i++ {
		setting := fmt.Sprintf("%s[%d]", filesSetting, i)
		data, err := wholefile.Read(files[i], maxFileMiB)
		if err != nil {
			faults.Add(setting, err)
			continue
		}
		for _, err := range b.addFile(files[i], data) {
			faults.Add(setting, err)
		}
	}
	return b.set()
}

// LoadTrusted is [Load] for the peers that may speak for other clients. It is
// a fault for the entries to cover all of IPv4 or IPv6, alone or together.
func LoadTrusted(setting string, entries []string, faults *fault.List) *Set {
	const remedy = "so any client could choose its own address; list only your proxies"
	set := Load(setting, entries, "", nil, faults)
	if set == nil {
		return nil
	}
	for _, family := range set.wholeFamilies() {
		alone := false
		for i, entry := range entries {
			if p, _ := ParseEntry(entry); len(p) == 1 && p[0].Bits() == 0 && p[0].Addr().Is4() == (family == "IPv4") {
				faults.Addf(fmt.Sprintf("%s[%d]", setting, i), "%q: trusts all of %s, %s", entry, family, remedy)
				alone = true
			}
		}
		if !alone {
			faults.Addf(setting, "together the entries trust all of %s, %s", family, remedy)
		}
	}
	return set
}

// builder gathers the entries of a set, up to a limit.
type builder struct {
	v4, v6 []span
	added  int
	limit  int
}

func (b *builder) full() bool { return b.added > b.limit }

func (b *builder) add(entry string) error {
	r, err := parseEntry(entry)
	if err != nil {
		return err
	}
	if b.added++; b.full() {
		return fmt.Errorf("the list is over the limit of %d entries; merge neighbours into ranges", b.limit)
	}
	family := &b.v6
	if r.From().Is4() {
		family = &b.v4
	}
	*family = append(*family, span{number(r.From()), number(r.To())})
	return nil
}

// set uses up the builder.
func (b *builder) set() *Set {
	if b.full() {
		return new(Set) // not worth sorting
	}
	return newSet(b.v4, b.v6, b.added)
}
