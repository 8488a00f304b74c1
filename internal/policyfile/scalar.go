package policyfile

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/budget"
)

var durationType = reflect.TypeFor[time.Duration]()

// setScalar reads text as v's type. The type alone decides, never the look of
// the text: the country NO is no boolean, and "200" in quotes is a number.
func setScalar(v reflect.Value, text string, f form) error {
	if strings.Contains(text, "\ufffd") {
		return fmt.Errorf("%.64q: some bytes are not UTF-8; save the file as UTF-8", text)
	}
	if u, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok {
		if text == "" {
			return errors.New("has no value; give it one, or remove it")
		}
		return u.UnmarshalText([]byte(text))
	}
	var err error
	switch {
	case v.Kind() == reflect.String:
		v.SetString(text)
	case v.Kind() == reflect.Bool:
		var b bool
		b, err = ParseBool(text)
		v.SetBool(b)
	case v.CanInt() || v.CanUint():
		err = setNumber(v, strings.TrimSpace(text), f)
	default:
		err = fmt.Errorf("a file cannot set a %v; set it in Go", v.Type())
	}
	if err != nil {
		return fmt.Errorf("%.64q: %w", text, err)
	}
	return nil
}

// ParseBool reads the words that YAML has had for true and false.
func ParseBool(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, errors.New("want true or false")
}

func setNumber(v reflect.Value, text string, f form) error {
	parse, want := parseCount, "a whole number, such as 100"
	if v.Type() == durationType {
		parse, want = parseDuration, "a duration with its unit, such as 500ms, 30s, 15m, 2h or 7d"
	} else if f.bytes {
		parse, want = parseBytes, "a number of bytes, such as 1400, 64KiB or 1MiB"
	}
	if f.none {
		want += ", or none"
	}
	if f.auto {
		want += ", or auto"
		if strings.EqualFold(text, "auto") {
			v.SetInt(budget.Auto)
			return nil
		}
	}
	if strings.EqualFold(text, "none") {
		if !f.none {
			return errors.New("cannot be none; leave it out, or give " + want)
		}
		v.SetInt(budget.None)
		return nil
	}
	if strings.HasPrefix(text, "-") {
		return errors.New("is negative; want " + want)
	}
	n, err := parse(text)
	switch {
	case errors.Is(err, errForm):
		return errors.New("want " + want)
	case err != nil:
		return err
	case n == 0 && f.none:
		return errors.New("could mean the default or none; leave it out for the default, or write none")
	case n == 0 && f.nonzero:
		return errors.New("could mean the default or nothing at all; leave it out for the default, or give 1 or more")
	case v.CanInt() && !v.OverflowInt(n):
		v.SetInt(n)
	case v.CanUint() && !v.OverflowUint(uint64(n)):
		v.SetUint(uint64(n))
	default:
		return errRange
	}
	return nil
}

var (
	errForm  = errors.New("not in the form wanted")
	errRange = errors.New("is too large; want a smaller number")

	// Tools that keep numbers as floats write 1048576 as 1.048576e+06.
	decimal     = regexp.MustCompile(`^\+?\d[\d_]{0,30}(\.\d{1,30})?([eE]\+?\d{1,2})?$`)
	leadingZero = regexp.MustCompile(`^\+?0[\d_]`)
	thousands   = regexp.MustCompile(`^\+?[1-9]\d{0,2}\.\d{3}$`)
)

func parseCount(text string) (int64, error) {
	if digits, ok := strings.CutPrefix(text, "0x"); ok {
		n, err := strconv.ParseUint(digits, 16, 63)
		if err != nil {
			return 0, errForm
		}
		return int64(n), nil
	}
	return scale(text, 1)
}

// scale returns a decimal number times unit, which must come to a whole number.
func scale(number string, unit int64) (int64, error) {
	switch {
	case !decimal.MatchString(number):
		return 0, errForm
	case leadingZero.MatchString(number):
		return 0, errors.New("could be octal or decimal; remove the leading zero")
	case thousands.MatchString(number):
		return 0, errors.New("the point could mark thousands or a fraction; write it without one")
	}
	r, ok := new(big.Rat).SetString(strings.ReplaceAll(number, "_", ""))
	if !ok {
		return 0, errForm
	}
	if whole := r.Mul(r, big.NewRat(unit, 1)).IsInt(); !whole && unit == 1 {
		return 0, errForm
	} else if !whole {
		return 0, errors.New("does not come out whole; write it in a smaller unit")
	}
	if !r.Num().IsInt64() {
		return 0, errRange
	}
	return r.Num().Int64(), nil
}

const binaryPrefixes = "KMGT"

func parseBytes(text string) (int64, error) {
	number := strings.TrimRight(text, "KMGTIBkmgtib")
	unit := strings.TrimSuffix(strings.ToUpper(text[len(number):]), "B")
	number = strings.TrimSpace(number)
	if unit == "" {
		return scale(number, 1)
	}
	power := 1 + strings.IndexByte(binaryPrefixes, unit[0])
	switch {
	case power == 0 || !decimal.MatchString(number):
	case len(unit) == 1:
		return 0, fmt.Errorf("the unit could count in 1000s or in 1024s; write %s%siB, or the number of bytes", number, unit)
	case unit[1:] == "I":
		return scale(number, 1<<(10*power))
	}
	return 0, errForm
}

// parseDuration is [time.ParseDuration], with days in front.
func parseDuration(text string) (int64, error) {
	var days int64
	if number, rest, ok := strings.Cut(text, "d"); ok {
		var err error
		days, err = scale(strings.TrimSpace(number), int64(24*time.Hour))
		if err != nil || rest == "" {
			return days, err
		}
		text = rest
	}
	d, err := time.ParseDuration(unitGap.ReplaceAllString(text, "$1$2$3$4"))
	if err != nil || d < 0 {
		return 0, errForm
	}
	if int64(d) > math.MaxInt64-days {
		return 0, errRange
	}
	return days + int64(d), nil
}

// unitGap matches the spaces in "1 h 30 m", but not the one in "1 000s".
var unitGap = regexp.MustCompile(`(\d) +([a-z])|(^|[a-z]) +(\d)`)
