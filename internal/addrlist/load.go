package addrlist

import (
	"fmt"

	"github.com/weir/weir/internal/fault"
)

const (
	maxEntries = 5_000_000 // in one set
	maxFileMiB = 256

	proxyFiles = "trusted_proxy_files"
)

// Load builds one set from inline entries (see [ParseEntry]) and list files (see [ParseName]).
// It returns nil when there are neither.
//
// Faults are recorded against setting[i] for an entry, and filesSetting[i] for
// a file. After any fault the set is incomplete and must not be put in force.
func Load(setting string, entries []string, filesSetting string, files []string, faults *fault.List) *Set {
	if len(entries) == 0 && len(files) == 0 {
		return nil
	}
	b := builder{limit: maxEntries}
	for i, bad := 0, 0; i < len(entries) && bad < maxErrors; i++ {
		r, err := parseEntry(entries[i])
		if err != nil {
			faults.Add(fmt.Sprintf("%s[%d]", setting, i), err)
			bad++
			continue
		}
		b.addRange(r)
		if b.added > b.limit {
			faults.Add(setting, b.errFull())
			return new(Set)
		}
	}
	for i := range files {
		setting := fmt.Sprintf("%s[%d]", filesSetting, i)
		switch set, err := borrowOrRead(&files[i]); {
		case err != nil:
			faults.Add(setting, err)
		case set.rented != "" && grants(filesSetting):
			faults.Add(setting, errRented(files[i], set))
		case len(entries) == 0 && len(files) == 1:
			return set
		case b.added+set.entries > b.limit:
			faults.Add(setting, b.errFull())
			return new(Set)
		default:
			b.addSet(set)
		}
	}
	return b.set()
}

// LoadTrusted is [Load] for the peers that may speak for other clients, with any
// files from trusted_proxy_files. It is a fault for the entries to cover all of
// IPv4 or IPv6, alone or together.
func LoadTrusted(setting string, entries []string, faults *fault.List, files ...string) *Set {
	const remedy = "so any client could choose its own address; list only your proxies"
	set := Load(setting, entries, proxyFiles, files, faults)
	if set == nil {
		return nil
	}
	together := setting
	if len(files) > 0 {
		together = proxyFiles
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
			faults.Addf(together, "together the entries trust all of %s, %s", family, remedy)
		}
	}
	return set
}
