package accesslog

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Reading says how the lines of one format were understood. It names the
// fields that gave each fact, and is empty where none did.
type Reading struct {
	Format    string `json:"format"`
	Lines     int64  `json:"lines"`
	Client    string `json:"client"`
	Forwarded string `json:"client_header"`
	Time      string `json:"time"`
	Status    string `json:"status"`
	Duration  string `json:"duration"`
}

// Readings returns the formats of the lines so far, and notes on what was
// ambiguous in them.
func (s *Stream) Readings() (readings []Reading, notes []string) {
	readings = []Reading{}
	for i := range s.parser.layouts {
		if l := &s.parser.layouts[i]; l.lines > 0 {
			readings, notes = append(readings, l.reading()), append(notes, l.doubts(s.parser.options.Fields)...)
		}
	}
	if len(readings) > 0 {
		notes = append(notes, s.parser.unusedFields()...)
	}
	return readings, notes
}

func (l *layout) reading() Reading {
	r := Reading{
		Format: l.name, Lines: l.lines, Client: slices.Concat(l.roles[Client], l.standIns).used(), Forwarded: l.roles[Forwarded].used(),
		Time: l.roles[Start].used(), Status: l.roles[Status].used(), Duration: l.roles[Duration].used(),
	}
	end := l.roles[End].used()
	if l.spans > 0 && r.Duration == "" {
		r.Duration = end + " - " + r.Time
	}
	if r.Time == "" {
		r.Time = end
	}
	return r
}

func (l *layout) doubts(named Fields) (notes []string) {
	if l.caveat != "" && named.roles[Client] == "" {
		notes = append(notes, l.caveat)
	}
	if l.rivals[0] != "" {
		notes = append(notes, fmt.Sprintf("Both %s and %s could be the client, and they differ. %[1]s was read; for the other, give --field client=%[2]s.",
			l.rivals[0], l.rivals[1]))
	}
	if used := l.standIns.used(); used != "" {
		notes = append(notes, fmt.Sprintf("Where a line has no peer, the last address of %s stood for it. "+
			"A client can forge that unless the server appends its peer. Log the peer, and name it with --field client=FIELD.", used))
	}
	if l.unitless > 0 {
		cause := fmt.Sprintf("the %s format does not fix their unit", l.name)
		if l.unitOptional != "" {
			cause = fmt.Sprintf("they are whole numbers, whose unit depends on the server's %s", l.unitOptional)
		}
		notes = append(notes, fmt.Sprintf("%d durations were not read, since %s. "+
			"Give it with --field duration=%s:UNIT, where UNIT is s, ms, us or ns.", l.unitless, cause, l.unitlessField))
	}
	return notes
}

// unusedFields reports the named fields that gave nothing, which are likely slips.
func (p *parser) unusedFields() (notes []string) {
	check := func(role, name string, in func(*layout) choice) {
		for i := range p.layouts {
			if in(&p.layouts[i]).used() != "" {
				return
			}
		}
		notes = append(notes, fmt.Sprintf("--field %s=%s had no effect: no line has a usable value there.", role, name))
	}
	named := p.options.Fields
	for role, name := range named.roles {
		if name != "" {
			check(roleNames[role], name, func(l *layout) choice { return l.roles[role] })
		}
	}
	for _, header := range slices.Sorted(maps.Keys(named.headers)) {
		switch i := slices.Index(p.options.Headers, header); {
		case i >= 0:
			check("header."+header, named.headers[header], func(l *layout) choice { return l.headers[i] })
		case header == p.options.ClientHeader:
			check("header."+header, named.headers[header], func(l *layout) choice { return l.roles[Forwarded] })
		default:
			notes = append(notes, fmt.Sprintf("--field header.%s had no effect: the policy does not read that header.", header))
		}
	}
	return notes
}

// used names the fields that have given a value.
func (c choice) used() string {
	var names []string
	for _, f := range c {
		if f.used > 0 {
			names = append(names, f.name)
		}
	}
	return strings.Join(names, ", ")
}
