package policyfile

import (
	"encoding"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// A Field is a setting of a struct.
type Field struct {
	Key   string
	Type  reflect.Type
	Index []int // for FieldByIndex

	form form
}

// A form is what a field's weir tag says of its values.
type form struct {
	none    bool // "none" is -1
	auto    bool // "auto" is budget.Auto
	bytes   bool // it takes units such as KiB
	nonzero bool // 0 or [] would read as "nothing" and mean the default, so it is a fault
}

// Fields returns the settings of a struct type: its fields with a yaml tag, and
// those of its inline structs that it does not shadow.
// The caller must not change the result.
func Fields(t reflect.Type) []Field {
	fields, ok := knownFields.Load(t)
	if !ok {
		fields, _ = knownFields.LoadOrStore(t, findFields(t))
	}
	return fields.([]Field)
}

var knownFields sync.Map

func findFields(t reflect.Type) (fields []Field) {
	hidden := map[string]bool{}
	for f := range t.Fields() {
		hidden[f.Name] = true
		key, _, _ := strings.Cut(f.Tag.Get("yaml"), ",")
		hidden[key] = true
	}
	for f := range t.Fields() {
		key, options, _ := strings.Cut(f.Tag.Get("yaml"), ",")
		switch {
		case strings.Contains(options, "inline"):
			for _, inner := range Fields(f.Type) {
				if !hidden[inner.Key] && !hidden[f.Type.FieldByIndex(inner.Index).Name] {
					inner.Index = slices.Concat(f.Index, inner.Index)
					fields = append(fields, inner)
				}
			}
		case key != "" && key != "-" && f.IsExported():
			tag := strings.Split(f.Tag.Get("weir"), ",")
			fields = append(fields, Field{key, f.Type, f.Index, form{
				none: slices.Contains(tag, "none"), auto: slices.Contains(tag, "auto"),
				bytes: slices.Contains(tag, "bytes"), nonzero: slices.Contains(tag, "nonzero"),
			}})
		}
	}
	return fields
}

// isScalar reports whether a file writes values of type t as one piece of text.
func isScalar(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Struct, reflect.Map, reflect.Slice, reflect.Pointer:
		return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
	}
	return true
}

// nearest returns the field that a key was most likely meant to be.
func nearest(key string, fields []Field) (best Field, ok bool) {
	if len(key) > 64 {
		return Field{}, false
	}
	plain := strings.NewReplacer("_", "", "-", "", " ", "")
	key = plain.Replace(strings.ToLower(key))
	least := min(len(key)/3, 3) + 1
	for _, f := range fields {
		if d := distance(key, plain.Replace(f.Key)); d < least {
			best, least, ok = f, d, true
		}
	}
	return best, ok
}

// distance counts the insertions, deletions, replacements and swaps of
// neighbours that turn a into b.
func distance(a, b string) int {
	var before, above []int
	for i := 0; i <= len(a); i++ {
		row := make([]int, len(b)+1)
		for j := range row {
			switch {
			case i == 0 || j == 0:
				row[j] = i + j
			case a[i-1] == b[j-1]:
				row[j] = above[j-1]
			default:
				row[j] = 1 + min(above[j-1], above[j], row[j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					row[j] = min(row[j], before[j-2]+1)
				}
			}
		}
		before, above = above, row
	}
	return above[len(b)]
}
