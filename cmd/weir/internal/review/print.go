package review

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/policyfile"
)

// Print writes the review for a person to read.
func (r *Review) Print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if r.stateFile != "" {
		fmt.Fprintf(w, "state_file: %s\n\n", r.stateFile)
	}
	var total int64
	for _, s := range r.sections {
		s.print(w)
		total += s.policy.MaxBytes()
	}
	r.printDNS(w)
	if len(r.absent) > 0 {
		fmt.Fprintf(w, "Not in the file, so left to the defaults: %s\n", strings.Join(r.absent, ", "))
	}
	fmt.Fprintf(w, "Worst-case memory of the key tables: %s (lists, sessions, bans, waiting requests and work in flight are extra)\n\n", size(total))
	for _, warning := range r.Warnings {
		warning.Setting = "warning: " + warning.Setting
		fmt.Fprintln(w, warning.Error())
	}
	verdict := fmt.Sprintf("valid, with %d warnings", len(r.Warnings))
	if len(r.Warnings) < 2 {
		verdict = []string{"valid", "valid, with 1 warning"}[len(r.Warnings)]
	}
	fmt.Fprintf(w, "%s: %s\n", r.path, verdict)
	return w.Flush()
}

func (s *section) print(w io.Writer) {
	s.rows = map[string]string{}
	fmt.Fprintln(w, s.name)
	for _, setting := range s.settings {
		// Resolve spells these out, but they mean nothing without a sniffer or countries.
		if !slices.Contains([]string{"sniff_errors: deny", "countries.private: allow", "countries.unknown: allow"}, spell(setting)) {
			fmt.Fprintf(w, "  %s\n", spell(setting))
		}
	}
	for _, line := range s.files {
		fmt.Fprintf(w, "  %s\n", line)
	}
	fmt.Fprintf(w, "  key tables at their worst: %s\n", size(s.policy.MaxBytes()))
	for _, need := range s.needs {
		fmt.Fprintf(w, "  needs from the program: %s\n", need)
	}
	for i, rt := range s.policy.Routes {
		fmt.Fprintf(w, "\n  %s %s", s.routeWord, rt.Name)
		if len(s.details[i]) > 0 {
			details := make([]string, len(s.details[i]))
			for j, d := range s.details[i] {
				details[j] = spell(d)
			}
			fmt.Fprintf(w, " (%s)", strings.Join(details, "; "))
		}
		s.printLimits(w, rt.Name, s.effective(i))
	}
	if s.fallback != "" {
		fmt.Fprintf(w, "\n  %s", s.fallback)
		s.printLimits(w, "", s.guardWide())
	}
	fmt.Fprintln(w)
}

// spell shortens a long list, and quotes text that a terminal could act on.
func spell(s policyfile.Setting) string {
	const most = 8
	text := s.Text
	if items := strings.Split(text, ", "); s.List && len(items) > most {
		text = fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		text = strconv.Quote(text)
	}
	return s.Path + ": " + text
}

func (s *section) printLimits(w io.Writer, route string, limits []placed) {
	fmt.Fprintln(w)
	if len(limits) == 0 {
		fmt.Fprintln(w, "    no limits")
	}
	for _, l := range limits {
		if s.rows[l.Name] == "" {
			s.rows[l.Name] = s.spellLimit(l)
		}
		row := s.rows[l.Name]
		if owner := s.owners[l.Name]; owner != "" && owner != route {
			row = strings.Replace(row, "\n", " (shared with "+owner+")\n", 1)
		}
		fmt.Fprint(w, row)
	}
}

func (s *section) spellLimit(l placed) string {
	if l.Mode == admission.Enforce && s.policy.Mode == admission.Enforce {
		l.Mode = "" // in a shadowed section, each limit says whether it refuses
	}
	var rows strings.Builder
	fmt.Fprintf(&rows, "    %s\t%s\t%s\n", l.Name, key(l.Limit), terms(l.Limit))
	for _, name := range slices.Sorted(maps.Keys(l.Plans)) {
		fmt.Fprintf(&rows, "    \t  plan %s\t%s\n", name, terms(l.Plans[name]))
	}
	return rows.String()
}

func key(l admission.Limit) string {
	if l.IPv4Prefix == 0 {
		return string(l.By)
	}
	prefix := func(bits int) string {
		if bits == budget.None {
			return "none"
		}
		return "/" + strconv.Itoa(bits)
	}
	return fmt.Sprintf("%s %s %s", l.By, prefix(l.IPv4Prefix), prefix(l.IPv6Prefix))
}

// terms spells the numbers of a limit or a plan, and what else is unusual in it.
func terms(v any) string {
	usual := []string{"charge: request", "for: all", "scope: local"}
	var parts []string
	for _, s := range policyfile.Flatten(v) {
		key, _, _ := strings.Cut(s.Path, ".")
		if !slices.Contains([]string{"name", "by", "ipv4_prefix", "ipv6_prefix", "plans"}, key) && !slices.Contains(usual, spell(s)) {
			parts = append(parts, spell(s))
		}
	}
	return strings.Join(parts, ", ")
}

func size(bytes int64) string {
	switch n := float64(bytes); {
	case bytes >= 1<<30:
		return fmt.Sprintf("%.1f GiB", n/(1<<30))
	case bytes >= 1<<20:
		return fmt.Sprintf("%.1f MiB", n/(1<<20))
	default:
		return fmt.Sprintf("%.1f KiB", n/(1<<10))
	}
}
