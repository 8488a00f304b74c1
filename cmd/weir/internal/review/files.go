package review

import (
	"fmt"
	"strings"

	"github.com/weir/weir/internal/addrlist"
)

// reviewFiles counts the entries of a section's list files, and warns of those
// that let in more or fewer than was probably meant.
func (r *Review) reviewFiles(s *section) error {
	for _, setting := range []struct {
		key    string
		names  []string
		grants bool
	}{
		{"allow_files", s.policy.AllowFiles, true}, {"deny_files", s.policy.DenyFiles, false}, {"trusted_proxy_files", s.proxyFiles, true},
	} {
		for i, name := range setting.names {
			file, err := addrlist.ReadFile(name)
			if err != nil {
				return err // it has changed since the policy was loaded
			}
			at := fmt.Sprintf("%s[%d]", setting.key, i)
			s.files = append(s.files, fmt.Sprintf("%s: %q, entries: %d%s", at, name, file.Set.Len(), describeParts(file.Parts)))
			switch at := s.name + "." + at; {
			case setting.grants && mixesPurposes(file.Parts) && !strings.Contains(name, "#select="):
				r.warnf(at, "the file has several lists%s, and all of them count; add #select=KEY to its name for each that you mean", describeParts(file.Parts))
			case setting.key == "allow_files" && file.Set.Len() == 0 && len(setting.names)+len(s.policy.Allow) == 1:
				r.warnf(at, "the file is empty, so everybody is refused; add an entry, or remove the setting")
			}
		}
	}
	return nil
}

// mixesPurposes reports whether one address family is in more than one part.
func mixesPurposes(parts []addrlist.Part) bool {
	var ipv4, ipv6 int
	for _, p := range parts {
		ipv4, ipv6 = ipv4+min(p.IPv4, 1), ipv6+min(p.IPv6, 1)
	}
	return max(ipv4, ipv6) > 1
}

func describeParts(parts []addrlist.Part) string {
	const most = 8
	var texts []string
	for _, p := range parts[:min(len(parts), most)] {
		if p.Path != "" {
			texts = append(texts, fmt.Sprintf("%d in %q", p.IPv4+p.IPv6, p.Path))
		}
	}
	if len(parts) > most {
		texts = append(texts, fmt.Sprintf("and %d more places", len(parts)-most))
	}
	if texts == nil {
		return ""
	}
	return " (" + strings.Join(texts, ", ") + ")"
}
