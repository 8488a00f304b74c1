package admission_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	. "github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
)

func TestALimitReplacesOnlyTheDefaultWithItsKeyAndMeasure(t *testing.T) {
	const (
		address = "address 200/700/512; "
		wider   = "network 800/2800/1024; site 3200/11200/2048; "
		server  = "server 0/0/4096; "
		all     = address + wider + server
	)
	slow := budget.PerMinute(60)
	for name, c := range map[string]struct {
		own  []Limit
		left string
	}{
		"by identity":         {[]Limit{{Name: "k", By: ByIdentity("key"), Window: slow}}, all},
		"with an address":     {[]Limit{{Name: "k", By: ByAll(ByIdentity("key"), ByAddress), Window: slow}}, all},
		"failures":            {[]Limit{{Name: "k", By: ByAddress, Window: slow, Concurrency: 4, Charge: ChargeFailure}}, all},
		"a unit":              {[]Limit{{Name: "k", By: ByAddress, Window: budget.PerHour(1e9), Unit: "bytes"}}, all},
		"on trial":            {[]Limit{{Name: "k", By: ByAddress, Window: slow, Mode: Shadow}}, all},
		"one family":          {[]Limit{{Name: "k", By: ByAddress, Window: slow, IPv6Prefix: budget.None}}, all},
		"other networks":      {[]Limit{{Name: "k", By: ByNetwork, Window: slow, IPv4Prefix: 8}}, all},
		"a global rate":       {[]Limit{{Name: "k", By: ByGlobal, Rate: slow}}, all},
		"a window":            {[]Limit{{Name: "k", By: ByAddress, Window: slow}}, "address 0/0/512; " + wider + server},
		"a cap, and its name": {[]Limit{{Name: "address", By: ByAddress, Concurrency: 5}}, "default.address 200/700/0; " + wider + server},
		"a global cap":        {[]Limit{{Name: "k", By: ByGlobal, Concurrency: 5}}, address + wider},
		"each family": {[]Limit{
			{Name: "v4", By: ByAddress, Rate: slow, IPv6Prefix: budget.None}, {Name: "v6", By: ByAddress, Rate: slow, IPv4Prefix: budget.None},
		}, "address 0/0/512; " + wider + server},
		"auto": {[]Limit{{Name: "k", By: ByGlobal, Concurrency: budget.Auto}}, "address 0/0/512; network 0/0/1024; site 0/0/2048; "},
		"a raised address": {
			[]Limit{{Name: "k", By: ByAddress, Rate: budget.PerSecond(1000), Burst: 1400, Concurrency: 1536}},
			"network 4000/5600/3072; site 16000/22400/6144; server 0/0/12288; ",
		},
		"a raised network": {[]Limit{{Name: "k", By: ByNetwork, Rate: budget.PerSecond(1600)}}, address + "network 0/0/1024; site 6400/11200/2048; " + server},
	} {
		resolved, err := Protocol{}.Resolve(Policy{Limits: c.own})
		if err != nil {
			t.Fatal(name, err)
		}
		var left strings.Builder
		for _, l := range resolved.Limits[len(c.own):] {
			fmt.Fprintf(&left, "%s %d/%d/%d; ", l.Name, l.Rate.Count, l.Burst, l.Concurrency)
		}
		want(t, name, left.String(), c.left)
		if again, err := (Protocol{}).Resolve(resolved); err != nil || !reflect.DeepEqual(again, resolved) {
			t.Errorf("%s: resolved again, it is %+v, %v", name, again.Limits, err)
		}
	}
}

func TestALimitByIdentityLeavesAnAddressLimited(t *testing.T) {
	p := Policy{Limits: []Limit{{Name: "k", By: ByIdentity("key"), Window: budget.PerMinute(60)}}}
	want(t, "admitted", newRig(t, p).admits(5000, from(alice)), 630)
	p.NoDefaults = true
	want(t, "with no_defaults", newRig(t, p).admits(5000, from(alice)), 5000)
}

func TestAStrictPolicyLeavesNoDefaultInForce(t *testing.T) {
	p := Policy{Strict: true, Keys: budget.Keys{Max: 4096, Reserve: 1, OverflowRows: 16}, Limits: []Limit{{Name: "k", By: ByAddress, Concurrency: 5}}}
	if _, err := (Protocol{}).Resolve(p); err == nil || !strings.Contains(err.Error(), "add no_defaults: true") {
		t.Errorf("got %v, want the line to add", err)
	}
	p.NoDefaults = true
	if _, err := (Protocol{}).Resolve(p); err != nil {
		t.Error(err)
	}
}
