package policyfile

import (
	"cmp"
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/budget"
)

// A Setting is one value of a struct, spelled as in a file.
type Setting struct {
	// Path names a list's item by its name setting if it has one, as in
	// "limits[address].rate", so that it survives a change of order.
	Path string
	// Text is the value, or with List, the values between commas.
	Text string
	List bool
}

// Flatten returns the settings of a struct that are not zero, in order.
func Flatten(v any) []Setting { return flatten(nil, "", reflect.ValueOf(v), form{}) }

func flatten(all []Setting, at string, v reflect.Value, f form) []Setting {
	switch t := v.Type(); {
	case v.IsZero():
	case isScalar(t):
		all = append(all, Setting{Path: at, Text: format(v, f)})
	case t.Kind() == reflect.Pointer && isScalar(t.Elem()):
		all = append(all, Setting{Path: at, Text: format(v.Elem(), f)})
	case t.Kind() == reflect.Pointer:
		if v.Elem().IsZero() { // being there is all that it says
			return append(all, Setting{Path: at, Text: "{}"})
		}
		all = flatten(all, at, v.Elem(), f)
	case t.Kind() == reflect.Struct:
		for _, field := range Fields(t) {
			all = flatten(all, child(at, field.Key), v.FieldByIndex(field.Index), field.form)
		}
	case t.Kind() == reflect.Map:
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return cmp.Compare(format(a, form{}), format(b, form{})) })
		for _, key := range keys {
			all = flatten(all, child(at, format(key, form{})), v.MapIndex(key), f)
		}
	case isScalar(t.Elem()) && v.Len() > 0:
		texts := make([]string, v.Len())
		for i := range texts {
			texts[i] = format(v.Index(i), f)
		}
		all = append(all, Setting{at, strings.Join(texts, ", "), true})
	default:
		for i, item := range v.Seq2() {
			label := fmt.Sprint(i)
			if item.Kind() == reflect.Struct && item.FieldByName("Name").IsValid() {
				label = cmp.Or(item.FieldByName("Name").String(), label)
			}
			all = flatten(all, at+"["+label+"]", item, f)
		}
	}
	return all
}

func format(v reflect.Value, f form) string {
	if m, ok := v.Interface().(encoding.TextMarshaler); ok {
		if text, err := m.MarshalText(); err == nil {
			return string(text)
		}
	}
	switch {
	case f.none && v.Int() == budget.None:
		return "none"
	case f.auto && v.Int() == budget.Auto:
		return "auto"
	case f.bytes:
		return formatBytes(v.Int())
	case v.Type() == durationType:
		return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(time.Duration(v.Int()).String())
	}
	return fmt.Sprint(v)
}

func formatBytes(n int64) string {
	unit := ""
	for _, prefix := range binaryPrefixes {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, string(prefix)+"iB"
	}
	return strconv.FormatInt(n, 10) + unit
}
