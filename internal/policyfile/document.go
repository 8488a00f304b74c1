// Package policyfile decodes YAML or JSON into tagged structs, strictly, and
// remembers the line of every setting.
//
// The YAML library only builds the syntax tree. Its own decoder stops at some
// faults, ignores nulls and cannot say which setting a line belongs to.
package policyfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A Fault is one thing wrong with a file.
type Fault struct {
	File    string
	Line    int    // 0 for a fault of the whole file
	Setting string // such as "http.limits[1].rate"; empty for a fault of syntax
	Problem string // the value, what is wrong with it, and the remedy
}

// Error returns "FILE:LINE: SETTING: PROBLEM".
func (f *Fault) Error() string {
	where := f.File
	if f.Line > 0 {
		where += ":" + strconv.Itoa(f.Line)
	}
	if f.Setting != "" {
		where += ": " + f.Setting
	}
	return where + ": " + f.Problem
}

const (
	// maxFaults keeps the report on a file that is no policy at all readable.
	maxFaults = 100

	// maxStructs bounds the guards' checks, which compare limits and routes in pairs.
	maxStructs = 10_000
)

// A Document is a parsed file and the faults found in it so far.
type Document struct {
	name      string
	root      *yaml.Node
	lines     []string
	written   map[string]place // by setting, such as "http.limits[1].rate"
	rejected  []string         // settings whose values could not be decoded
	structs   int              // decoded so far
	faults    []*Fault
	truncated bool // by one of the bounds above
}

type place struct {
	line int
	node *yaml.Node
}

// Top returns the text and the line of a top-level setting, before Decode. The
// line is 0 if the setting is not there.
func (d *Document) Top(key string) (text string, line int) {
	for i := 0; i < len(d.root.Content); i += 2 {
		if k := d.root.Content[i]; k.Value == key {
			return target(d.root.Content[i+1]).Value, k.Line
		}
	}
	return "", 0
}

// Written reports whether Decode met the setting, and returns its text if it is
// a single value.
func (d *Document) Written(setting string) (text string, ok bool) {
	p, ok := d.written[setting]
	if !ok {
		return "", false
	}
	return p.node.Value, true
}

// Line returns the line of a setting, or of the nearest one that encloses it.
// It returns 0 if there is none.
func (d *Document) Line(setting string) int {
	for ; setting != ""; setting = parent(setting) {
		if p, ok := d.written[setting]; ok {
			return p.line
		}
	}
	return 0
}

// Report adds a fault that was found in the decoded value, unless it merely
// follows from a setting that could not be decoded and was left zero.
func (d *Document) Report(setting, problem string) {
	if d.truncated {
		return
	}
	for _, bad := range d.rejected {
		within := setting == bad || strings.HasPrefix(setting, bad+".") || strings.HasPrefix(setting, bad+"[")
		outer := parent(bad)
		beside := (setting == outer || parent(setting) == outer) && strings.Contains(problem, strings.TrimPrefix(bad, outer+"."))
		if within || beside {
			return
		}
	}
	d.addf(d.Line(setting), setting, "%s", problem)
}

// Truncated reports whether the search for faults was given up. The decoded
// value is then incomplete, and not worth checking.
func (d *Document) Truncated() bool { return d.truncated }

// Err joins the faults in the order of their lines, or returns nil if there are none.
func (d *Document) Err() error {
	var errs []error
	for _, f := range slices.SortedStableFunc(slices.Values(d.faults), func(a, b *Fault) int { return a.Line - b.Line }) {
		errs = append(errs, f)
	}
	if d.truncated {
		errs = append(errs, &Fault{File: d.name, Problem: "stopped looking for faults; mend these first"})
	}
	return errors.Join(errs...)
}

func (d *Document) addf(line int, setting, format string, args ...any) {
	if len(d.faults) == maxFaults {
		d.truncated = true
		return
	}
	d.faults = append(d.faults, &Fault{d.name, line, setting, escape(fmt.Sprintf(format, args...))})
}

// escape keeps a message on one line and harmless to a terminal, whatever it
// quotes of the file: the system's errors repeat a path as it is.
func escape(message string) string {
	var b strings.Builder
	for _, r := range message {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

func parent(setting string) string { return setting[:max(strings.LastIndexAny(setting, ".["), 0)] }

func child(setting, key string) string {
	if setting == "" {
		return key
	}
	return setting + "." + key
}

// target follows an alias.
func target(n *yaml.Node) *yaml.Node { return cmp.Or(n.Alias, n) }
