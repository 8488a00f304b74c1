package admin

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"go4.org/netipx"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/addrlist"
)

const (
	maxListEntries = 10000 // for each list of each gate; longer ones belong in files
	loggedNetworks = 10
)

// changingLists makes reading, editing and setting a gate's lists one step. It
// is not a Handler's, because two handlers may serve one gate.
var changingLists sync.Mutex

type listChange struct {
	author
	Gate   string   `json:"gate"`
	List   string   `json:"list"`
	Add    []string `json:"add"`
	Remove []string `json:"remove"`

	// RefuseOthers confirms the first allow entry of a gate, which shuts out
	// everybody else.
	RefuseOthers bool `json:"refuse_others"`
}

// lists returns each gate's added entries, by the gate's name.
func (h *Handler) lists() map[string]admission.Lists {
	all := make(map[string]admission.Lists)
	for _, g := range h.config.Gates {
		l := g.Lists()
		all[g.Name()] = admission.Lists{Allow: orEmpty(l.Allow), Deny: orEmpty(l.Deny)}
	}
	return all
}

// policyRules are the lists that a gate's policy has. A file is named, and not spelled out.
type policyRules struct {
	admission.Lists
	AllowFiles []string `json:"allow_files"`
	DenyFiles  []string `json:"deny_files"`
	DenyExcept []string `json:"deny_except"`
}

// rules returns each gate's policy's lists, by the gate's name.
func (h *Handler) rules() map[string]policyRules {
	all := make(map[string]policyRules)
	for _, g := range h.config.Gates {
		p := g.Policy()
		all[g.Name()] = policyRules{
			admission.Lists{Allow: orEmpty(p.Allow), Deny: orEmpty(p.Deny)},
			orEmpty(p.AllowFiles), orEmpty(p.DenyFiles), orEmpty(p.DenyExcept),
		}
	}
	return all
}

func (h *Handler) changeList(ctx context.Context, c listChange) (map[string]admission.Lists, error) {
	if c.List != "allow" && c.List != "deny" {
		return nil, invalidf("list: %.64q: want allow or deny", c.List)
	}
	if n := len(c.Add) + len(c.Remove); n == 0 || n > 2*maxListEntries {
		return nil, invalidf("add and remove have %d entries; want 1 to %d", n, 2*maxListEntries)
	}
	gates, err := h.choose(c.Gate, "")
	if err != nil {
		return nil, err
	}
	added, err := respell("add", c.Add)
	if err != nil {
		return nil, err
	}
	removed, err := respell("remove", c.Remove)
	if err != nil {
		return nil, err
	}

	changingLists.Lock()
	defer changingLists.Unlock()
	next, err := c.plan(gates)
	if err != nil {
		return nil, err
	}
	for i, g := range gates {
		if err := g.SetLists(next[i]); err != nil {
			return nil, err
		}
	}
	h.audit(ctx, c.author, "list", c.describe(gates), "gates", names(gates), "list", c.List,
		"added", len(c.Add), "added_in", added, "removed", len(c.Remove), "removed_in", removed)
	return h.lists(), nil
}

// describe says what the change does, for the audit.
func (c listChange) describe(gates []*admission.Gate) string {
	var parts []string
	name := func(verb string, entries []string) {
		switch more := len(entries) - auditedEntries; {
		case more > 0:
			parts = append(parts, fmt.Sprintf("%s %s and %d more", verb, strings.Join(entries[:auditedEntries], ", "), more))
		case len(entries) > 0:
			parts = append(parts, verb+" "+strings.Join(entries, ", "))
		}
	}
	name("added", c.Add)
	name("removed", c.Remove)
	return fmt.Sprintf("%s list of %s: %s", c.List, strings.Join(names(gates), ", "), strings.Join(parts, "; "))
}

// plan works out every gate's new lists before any is set, so that a change
// applies to all or to none.
func (c listChange) plan(gates []*admission.Gate) ([]admission.Lists, error) {
	found := make(map[string]bool, len(c.Remove))
	for _, entry := range c.Remove {
		found[entry] = false
	}
	next := make([]admission.Lists, len(gates))
	for i, g := range gates {
		next[i] = g.Lists()
		policy := g.Policy()
		open := len(policy.Allow)+len(policy.AllowFiles)+len(next[i].Allow) == 0
		list := &next[i].Deny
		if c.List == "allow" {
			list = &next[i].Allow
		}
		*list = edit(*list, c.Add, found)
		if len(*list) > maxListEntries && len(c.Add) > 0 {
			return nil, failf(http.StatusConflict, "gate %q would have %d added entries, and %d is the most; put them in the policy's %s_files",
				g.Name(), len(*list), maxListEntries, c.List)
		}
		if open && len(next[i].Allow) > 0 && !c.RefuseOthers {
			return nil, failf(http.StatusConflict, `gate %q has no allow list, so this would refuse everybody else; if you mean that, send "refuse_others": true`, g.Name())
		}
	}
	for i, entry := range c.Remove {
		if !found[entry] {
			return nil, failf(http.StatusConflict, "remove[%d] is not among the added entries; the policy's own are changed in the policy", i)
		}
	}
	return next, nil
}

// edit returns list without the keys of remove, which it marks as found, and
// with the entries of add that it lacks.
func edit(list, add []string, remove map[string]bool) []string {
	var edited []string
	has := make(map[string]bool, len(list)+len(add))
	keep := func(entry string) {
		if !has[entry] {
			has[entry], edited = true, append(edited, entry)
		}
	}
	for _, entry := range list {
		prefixes, _ := addrlist.ParseEntry(entry) // SetLists has accepted it
		entry = spell(prefixes)
		if _, drop := remove[entry]; drop {
			remove[entry] = true
		} else {
			keep(entry)
		}
	}
	for _, entry := range add {
		keep(entry)
	}
	return edited
}

// respell gives each entry its one spelling, so that 192.0.2.7/32 removes
// 192.0.2.7. It returns the first few of their networks, for the log.
func respell(setting string, entries []string) ([]netip.Prefix, error) {
	networks := []netip.Prefix{}
	for i, entry := range entries {
		prefixes, err := addrlist.ParseEntry(entry)
		if err != nil {
			return nil, invalidf("%s[%d]: %v", setting, i, err)
		}
		entries[i] = spell(prefixes)
		for _, p := range prefixes {
			p = blur(p)
			if len(networks) < loggedNetworks && !slices.Contains(networks, p) {
				networks = append(networks, p)
			}
		}
	}
	return networks, nil
}

// spell writes the adjacent prefixes of one entry in their shortest form.
func spell(prefixes []netip.Prefix) string {
	switch first := prefixes[0]; {
	case len(prefixes) > 1:
		return netipx.IPRangeFrom(first.Addr(), netipx.PrefixLastIP(prefixes[len(prefixes)-1])).String()
	case first.IsSingleIP():
		return first.Addr().String()
	default:
		return first.String()
	}
}
