package review

import (
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/gateset"
)

// countsRequests reports whether every request costs l something.
func countsRequests(l placed) bool { return l.Unit == "" }

func (r *Review) warnOfLongWindow(l placed) {
	if l.Window.Per >= 24*time.Hour && l.Scope != admission.Shared && r.stateFile == "" {
		r.warnf(l.at+".window", "%q is kept in memory, so each restart or deploy gives everybody a fresh %v; set a top-level state_file, or scope: shared", l.name, l.Window)
	}
}

func (r *Review) warnOfUnusedIdentities(c httpguard.Config) {
	used := map[string]bool{"tenant": true} // which the brake reads
	for _, l := range httpSection(c).limits() {
		for _, name := range gateset.Identities(l.By, l.ShareBy) {
			used[name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Identities)) {
		if !used[name] {
			r.warnf("http.identities."+name, "no limit is by identity.%s, so it is never read; make the names agree, or remove it", name)
		}
	}
}
