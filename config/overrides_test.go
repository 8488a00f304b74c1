package config_test

import (
	"flag"
	"io"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/weir/weir/config"
)

func overrides(t *testing.T, proxies, shadow string, args ...string) (config.Overrides, error) {
	t.Setenv("WEIR_TRUSTED_PROXIES", proxies)
	t.Setenv("WEIR_SHADOW", shadow)
	o, err := config.FromEnv()
	if err != nil {
		return o, err
	}
	fs := flag.NewFlagSet("", flag.ContinueOnError)
	fs.SetOutput(io.Discard)
	o.AddFlags(fs)
	err = fs.Parse(args)
	return o, err
}

func TestFlagsWinOverTheEnvironment(t *testing.T) {
	for _, c := range []struct {
		proxies, shadow, args string
		want                  config.Overrides
	}{
		{"", "", "", config.Overrides{}},
		{"10.0.0.0/8, ::1", "1", "", config.Overrides{TrustedProxies: []string{"10.0.0.0/8", "::1"}, Shadow: true}},
		{"10.0.0.1", "On", "-weir-trusted-proxies=none -weir-shadow=false", config.Overrides{TrustedProxies: []string{}}},
		{
			"10.0.0.1", "no", "-weir-trusted-proxies 10.0.0.2 -weir-shadow -weir-trusted-proxies 10.0.0.3",
			config.Overrides{TrustedProxies: []string{"10.0.0.2", "10.0.0.3"}, Shadow: true},
		},
	} {
		if got, err := overrides(t, c.proxies, c.shadow, strings.Fields(c.args)...); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%+v: got %+v, %v", c, got, err)
		}
	}
}

func TestABadOverrideFailsStartup(t *testing.T) {
	for _, c := range [][4]string{
		{"10.0.0.256", "", "", `WEIR_TRUSTED_PROXIES: "10.0.0.256"`},
		{"0.0.0.0/1,128.0.0.0/1", "", "", "all of IPv4"},
		{",", "", "", "no addresses"},
		{"", "shadow", "", `WEIR_SHADOW: "shadow": want true or false`},
		{"", "", "-weir-trusted-proxies=::/0", "all of IPv6"},
		{"", "", "-weir-shadow=maybe", "want true or false"},
	} {
		if _, err := overrides(t, c[0], c[1], strings.Fields(c[2])...); err == nil || !strings.Contains(err.Error(), c[3]) {
			t.Errorf("%q: got %v", c, err)
		}
	}
}

func TestOverridesApplyBeforeTheFileIsChecked(t *testing.T) {
	path := filepath.Join(t.TempDir(), "p.yaml")
	write(t, path, "version: 1\nhttp: {proxy_hops: 2}")
	if _, err := config.Load(path); err == nil {
		t.Error("hops with no proxy were accepted")
	}
	f, err := config.Overrides{TrustedProxies: []string{"10.0.0.1"}}.Load(path)
	if err != nil || f.HTTP.TrustedProxies[0] != "10.0.0.1" || f.HTTP.ProxyHops != 2 || f.TCP.TrustedProxies != nil {
		t.Errorf("got %+v, %v", f, err)
	}
	write(t, path, "version: 1\nhttp: {trusted_proxies: [10.0.0.1], proxy_hops: 2}")
	f, err = config.Overrides{TrustedProxies: []string{}}.Load(path)
	if err != nil || len(f.HTTP.TrustedProxies) != 0 {
		t.Errorf("none: got %+v, %v", f, err)
	}
}
