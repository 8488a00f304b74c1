package config

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/policyfile"
)

const (
	envTrustedProxies = "WEIR_TRUSTED_PROXIES"
	envShadow         = "WEIR_SHADOW"
)

// Overrides are the settings that belong to a deployment rather than to its
// policy. The zero value overrides nothing.
type Overrides struct {
	// TrustedProxies, unless nil, replaces the HTTP guard's trusted proxies, those
	// in files too; an empty slice trusts none. It leaves the TCP guard's alone,
	// since those peers must speak the PROXY protocol. To make it outlive reloads,
	// hand the Overrides to [Watch].
	TrustedProxies []string

	// Shadow is the kill switch. It takes effect through [Overrides.Option],
	// and [Watch] turns it on in the guards that it is given.
	Shadow bool
}

// FromEnv reads the overrides from the environment. A variable that is unset or
// empty overrides nothing, and a bad value is an error.
//
//	WEIR_TRUSTED_PROXIES  addresses, CIDRs and ranges between commas, or "none"
//	WEIR_SHADOW           true or false
func FromEnv() (Overrides, error) {
	var o Overrides
	var faults fault.List
	read := func(name string, set func(string) error) {
		if text := strings.TrimSpace(os.Getenv(name)); text != "" {
			faults.Add(name, set(text))
		}
	}
	read(envTrustedProxies, o.addProxies)
	read(envShadow, (*switchFlag)(&o.Shadow).Set)
	if err := faults.Err(); err != nil {
		return Overrides{}, err
	}
	return o, nil
}

// AddFlags defines -weir-trusted-proxies and -weir-shadow on fs. They take the
// values of [FromEnv], and replace what o holds. A bad value fails fs.Parse.
func (o *Overrides) AddFlags(fs *flag.FlagSet) {
	var given Overrides // a repeated flag adds to itself, not to the environment
	fs.Func("weir-trusted-proxies", "trust the HTTP proxies at these `addresses`, CIDRs and ranges (between commas), or none", func(text string) error {
		if err := given.addProxies(text); err != nil {
			return err
		}
		o.TrustedProxies = given.TrustedProxies
		return nil
	})
	fs.Var((*switchFlag)(&o.Shadow), "weir-shadow", "kill switch: count what the limits would refuse, and admit it")
}

// Option returns the option that sets a guard's kill switch. Give it to the New
// of every guard. Like any option, it outlives reloads.
func (o Overrides) Option() admission.Option { return admission.WithShadow(o.Shadow) }

// apply returns f with its trusted proxies overridden.
func (o Overrides) apply(f File) File {
	if o.TrustedProxies != nil {
		f.HTTP.TrustedProxies, f.HTTP.TrustedProxyFiles = slices.Clone(o.TrustedProxies), nil
		if len(o.TrustedProxies) == 0 && !f.HTTP.TrustUnixSocket {
			f.HTTP.ProxyHops = 0 // a fault where nobody is trusted
		}
	}
	return f
}

func (o *Overrides) addProxies(text string) error {
	if strings.EqualFold(strings.TrimSpace(text), "none") {
		o.TrustedProxies = []string{}
		return nil
	}
	entries := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(entries) == 0 {
		return errors.New("no addresses; want some between commas, or none")
	}
	entries = slices.Concat(o.TrustedProxies, entries)
	var faults fault.List
	addrlist.LoadTrusted("", entries, &faults)
	var errs []error
	for _, f := range faults {
		errs = append(errs, errors.New(f.Problem))
	}
	o.TrustedProxies = entries
	return errors.Join(errs...)
}

// A switchFlag takes the words of the policy file as well as package flag's.
type switchFlag bool

func (*switchFlag) IsBoolFlag() bool { return true }

func (s *switchFlag) String() string { return strconv.FormatBool(bool(*s)) }

func (s *switchFlag) Set(text string) error {
	on, err := strconv.ParseBool(text)
	if err != nil {
		on, err = policyfile.ParseBool(text)
		if err != nil {
			return fmt.Errorf("%.64q: %w", text, err)
		}
	}
	*s = switchFlag(on)
	return nil
}
