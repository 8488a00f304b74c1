package policyfile

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Decode stores the document in the struct that v points to. It goes on after
// a fault, leaving that setting zero; see [Document.Err].
func (d *Document) Decode(v any) { d.decodeStruct("", d.root, reflect.ValueOf(v).Elem()) }

func (d *Document) decode(at string, line int, n *yaml.Node, v reflect.Value, f form) {
	if d.truncated {
		return
	}
	n = target(n)
	d.written[at] = place{line, n}
	for v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	kind, want := yaml.MappingNode, "settings, as KEY: VALUE with a space after the colon"
	if isScalar(v.Type()) {
		kind, want = yaml.ScalarNode, "a single value, in quotes if it holds brackets or a colon"
	} else if v.Kind() == reflect.Slice {
		kind, want = yaml.SequenceNode, `a list, in [brackets] or with "- " before each item`
	}

	switch {
	case n.Style&yaml.TaggedStyle != 0 && !slices.Contains([]string{"!!str", "!!int", "!!bool", "!!map", "!!seq"}, n.Tag):
		d.reject(line, at, "%.64q: tags are not supported; write the value itself, in quotes if it starts with !", n.Tag)
	case isNull(n) && kind == yaml.MappingNode:
		d.reject(line, at, "has no value; indent its settings beneath it, or write {} for the defaults")
	case isNull(n):
		d.reject(line, at, "has no value; give it one, or remove it")
	case n.Kind != kind:
		d.reject(line, at, "%s: want %s", describe(n), want)
	case kind == yaml.ScalarNode:
		if err := setScalar(v, n.Value, f); err != nil {
			v.SetZero()
			d.reject(line, at, "%v", err)
		}
	case kind == yaml.SequenceNode && len(n.Content) == 0 && f.nonzero:
		d.reject(line, at, "[] could mean everything or nothing; list some, or remove it")
	case kind == yaml.SequenceNode:
		v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
		for i, item := range n.Content {
			at := at + "[" + strconv.Itoa(i) + "]"
			if n.Style&yaml.FlowStyle == 0 && d.swallowsNext(item) {
				d.reject(item.Line, at, "%.64q: the next item is indented further, and so became part of this one; line up the dashes", item.Value)
				continue
			}
			d.decode(at, item.Line, item, v.Index(i), f)
		}
	case v.Kind() == reflect.Map:
		d.decodeMap(at, n, v, f)
	default:
		d.decodeStruct(at, n, v)
	}
}

// swallowsNext reports whether a list's item runs on over the dash of the next.
// That is valid YAML, and would turn two addresses into the range between them.
func (d *Document) swallowsNext(item *yaml.Node) bool {
	return item.Kind == yaml.ScalarNode && item.Style == 0 && strings.Contains(item.Value, " - ") &&
		item.Line <= len(d.lines) && !strings.Contains(d.lines[item.Line-1], item.Value)
}

func (d *Document) reject(line int, at, format string, args ...any) {
	d.rejected = append(d.rejected, at)
	d.addf(line, at, format, args...)
}

func (d *Document) decodeStruct(at string, n *yaml.Node, v reflect.Value) {
	d.structs++
	if d.structs > maxStructs {
		d.addf(n.Line, at, "the file is over the limit of %d limits, routes and other groups of settings; share limits with use, and give a route several patterns", maxStructs)
		d.truncated = true
		return
	}
	fields, pairs := Fields(v.Type()), d.pairs(at, n)
	for _, p := range pairs {
		if i := slices.IndexFunc(fields, func(f Field) bool { return f.Key == p.key }); i >= 0 {
			d.decode(child(at, p.key), p.line, p.value, v.FieldByIndex(fields[i].Index), fields[i].form)
			continue
		}
		if d.truncated {
			return
		}
		meant, ok := nearest(p.key, fields)
		if !ok {
			d.addf(p.line, at, "%.64q: unknown key; want one of %s", p.key, keys(fields))
			continue
		}
		d.addf(p.line, at, "%.64q: unknown key; did you mean %s?", p.key, meant.Key)
		// Reading it as what was meant spares a second fault about the missing setting.
		if !slices.ContainsFunc(pairs, func(q pair) bool { return q.key == meant.Key }) {
			d.decode(child(at, meant.Key), p.line, p.value, v.FieldByIndex(meant.Index), meant.form)
		}
	}
}

func keys(fields []Field) string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.Key
	}
	return strings.Join(names, ", ")
}

func (d *Document) decodeMap(at string, n *yaml.Node, v reflect.Value, f form) {
	v.Set(reflect.MakeMap(v.Type()))
	for _, p := range d.pairs(at, n) {
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		if err := setScalar(key, p.key, form{}); err != nil {
			d.addf(p.line, at, "%v", err)
			continue
		}
		d.decode(child(at, printable(p.key)), p.line, p.value, value, f)
		v.SetMapIndex(key, value)
	}
}

type pair struct {
	key   string
	line  int
	value *yaml.Node
}

// pairs returns a mapping's own entries, then those that it merges in with "<<"
// and does not override. Of several merged mappings, the first wins.
func (d *Document) pairs(at string, n *yaml.Node) []pair {
	var pairs []pair
	var merged []*yaml.Node
	lines := map[string]int{}
	for i := 0; i < len(n.Content); i += 2 {
		key, line, value := target(n.Content[i]), n.Content[i].Line, n.Content[i+1]
		first, repeated := lines[key.Value]
		switch {
		case key.Kind != yaml.ScalarNode:
			d.addf(line, at, "%s is used as a key; want a name, and fill in any {{template}} first", describe(key))
			continue
		case repeated:
			d.addf(line, child(at, printable(key.Value)), "is already set on line %d; keep one of the two", first)
			continue
		case key.Tag != "!!merge":
			pairs = append(pairs, pair{key.Value, line, value})
		case target(value).Kind == yaml.SequenceNode:
			merged = target(value).Content
		default:
			merged = []*yaml.Node{value}
		}
		lines[key.Value] = line
	}
	for _, m := range merged {
		if target(m).Kind != yaml.MappingNode {
			d.addf(m.Line, child(at, "<<"), "%s: want an alias of settings, such as *base", describe(target(m)))
			continue
		}
		for _, p := range d.pairs(at, target(m)) {
			if _, set := lines[p.key]; !set {
				pairs, lines[p.key] = append(pairs, p), p.line
			}
		}
	}
	return pairs
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

func describe(n *yaml.Node) string {
	switch n.Kind {
	case yaml.SequenceNode:
		return "a list"
	case yaml.MappingNode:
		return "a mapping"
	}
	return fmt.Sprintf("%.64q", n.Value)
}

// printable returns a key from the file in a form that is safe in a message.
func printable(key string) string {
	if quoted := fmt.Sprintf("%.64q", key); quoted != `"`+key+`"` || key == "" {
		return quoted
	}
	return key
}
