package config

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/policyfile"
	"github.com/weir/weir/internal/wholefile"
)

var errStale = errors.New("each bad list file keeps its last good entries, and the rest of the policy is in force")

// A policy reloads a policy and its list files into the guards.
type policy struct {
	Watched
	inForce File
	sets    listSets // of inForce

	// lists are the list files of the policy as last decoded, valid or not: a
	// missing one may be all that is wrong with it.
	lists []string
}

// newPolicy returns nil and no error if c is only about other files.
func newPolicy(c Watched) (_ *policy, err error) {
	guarded, sourced := len(c.gates()) > 0, c.Path != "" || c.Literal != nil
	switch {
	case c.Path != "" && c.Literal != nil:
		return nil, errors.New("config: Watched has both Path and Literal; keep one")
	case !guarded && !sourced && len(c.Files) > 0:
		return nil, nil
	case !sourced:
		return nil, errors.New("config: Watched has no policy; set Path or Literal")
	case !guarded:
		return nil, errors.New("config: Watched has no guard to update; set one, such as HTTP")
	case c.Literal != nil:
		c.Literal = new(*c.Literal)
	default:
		c.Path, err = filepath.Abs(c.Path)
	}
	if err != nil {
		return nil, err
	}
	return &policy{Watched: c}, nil
}

func (p *policy) paths() []string {
	if p.Path == "" {
		return slices.Clone(p.lists)
	}
	return append([]string{p.Path}, p.lists...)
}

func (p *policy) prepare(unclosed []string) (commit func() []string, err error) {
	if p.Literal != nil {
		var faults fault.List
		return p.stage(*p.Literal, unclosed, faults.Add, func() error { return faults.Err() })
	}
	if slices.Contains(unclosed, p.Path) {
		return nil, errUnclosed(p.Path)
	}
	data, err := wholefile.Read(p.Path, policyfile.MaxMiB)
	if err != nil {
		return nil, err
	}
	d, err := decode(p.Path, data)
	if err != nil {
		return nil, err
	}
	return p.stage(d.File, unclosed, d.report, d.doc.Err)
}

// stage readies each guard for its section of f. It gives the faults to report,
// and returns what reported makes of them. If they are all in list files that have
// a last good version, there can still be something to commit.
func (p *policy) stage(f File, unclosed []string, report func(section string, err error), reported func() error) (commit func() []string, err error) {
	f = p.Overrides.apply(f)
	loan := lendLists(&f, p.sets, unclosed)
	defer loan.end()
	report("", loan.bad.Err())
	var commits []func()
	if p.Prepare != nil {
		commit, err := p.Prepare(&f)
		report("", err)
		if commit != nil {
			commits = append(commits, commit)
		}
	}
	f.shareStateFile()
	if p.learnLists(&f) {
		return nil, errUnsettled
	}
	commits = append(commits, f.prepareGuards(p.Watched, report)...)
	valid := reported() == nil
	report("", loan.stale.Err())
	err = reported()
	if !valid {
		return nil, err
	}
	if err != nil {
		err = errors.Join(err, errStale)
		if maps.Equal(loan.sets, p.sets) && len(changes(p.inForce, f)) == 0 {
			return nil, err
		}
	}
	return func() []string {
		for _, commit := range commits {
			commit()
		}
		before := p.inForce
		p.inForce, p.sets = f, loan.sets
		return changes(before, f)
	}, err
}

// learnLists notes f's list files, and reports whether any is new, and so has
// not been seen to settle.
func (p *policy) learnLists(f *File) (anyNew bool) {
	var lists []string
	for _, setting := range f.listSettings() {
		for _, name := range *setting.names {
			lists = append(lists, addrlist.ParseName(name).Path)
		}
	}
	slices.Sort(lists)
	anyNew = slices.ContainsFunc(lists, func(path string) bool {
		_, known := slices.BinarySearch(p.lists, path)
		return !known
	})
	p.lists = slices.Compact(lists)
	return anyNew
}

// changes describes the settings in which two policies differ. It leaves out
// the values of lists, which hold addresses.
func changes(before, after File) []string {
	const most = 32
	old := map[string]policyfile.Setting{}
	for _, s := range policyfile.Flatten(before) {
		old[s.Path] = s
	}
	var lines []string
	note := func(s policyfile.Setting, from, to string) {
		if s.List {
			lines = append(lines, s.Path+": changed")
		} else {
			lines = append(lines, fmt.Sprintf("%s: %.64s -> %.64s", s.Path, from, to))
		}
	}
	for _, s := range policyfile.Flatten(after) {
		if was, ok := old[s.Path]; !ok {
			note(s, "unset", s.Text)
		} else if was.Text != s.Text {
			note(s, was.Text, s.Text)
		}
		delete(old, s.Path)
	}
	for _, s := range policyfile.Flatten(before) {
		if _, gone := old[s.Path]; gone {
			note(s, s.Text, "unset")
		}
	}
	if len(lines) > most {
		lines = append(lines[:most], fmt.Sprintf("and %d more", len(lines)-most))
	}
	return lines
}
