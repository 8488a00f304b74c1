package config_test

import (
	"errors"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/config"
	"github.com/weir/weir/internal/policyfile"
	"github.com/weir/weir/udpguard"
)

// headings names the table in the reference for each struct of the file.
var headings = map[string]string{
	"config.File": "Top level", "budget.Keys": "Keys", "admission.Countries": "Countries",
	"admission.Limit": "Limit", "admission.Plan": "Plan", "httpguard.Config": "HTTP", "httpguard.Route": "HTTP route",
	"httpguard.Source": "HTTP identity",
	"udpguard.Config":  "UDP", "udpguard.Operation": "UDP operation", "udpguard.Pattern": "UDP pattern",
	"udpguard.Sessions": "UDP sessions", "tcpguard.Config": "TCP", "dnslimit.Config": "DNS",
	"grpcpolicy.Config": "gRPC", "grpcpolicy.Route": "gRPC route", "grpcpolicy.Source": "gRPC identity",
}

// A row is a setting's place in the reference.
type row struct{ heading, key string }

// eachSetting walks the yaml tags under v. An empty list, map or pointer stands
// for one zero value, so that every setting is reached.
func eachSetting(v reflect.Value, visit func(row, reflect.Value)) {
	t := v.Type()
	switch t.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			v = reflect.New(t.Elem())
		}
		eachSetting(v.Elem(), visit)
	case reflect.Slice, reflect.Map:
		eachSetting(reflect.Zero(t.Elem()), visit)
		for _, item := range v.Seq2() {
			eachSetting(item, visit)
		}
	case reflect.Struct:
		for _, f := range policyfile.Fields(t) {
			r := row{headings[t.String()], f.Key}
			in := func(common reflect.Type) bool {
				return slices.ContainsFunc(policyfile.Fields(common), func(c policyfile.Field) bool { return c.Key == f.Key })
			}
			switch {
			case f.Type == reflect.TypeFor[[]admission.Route]():
				continue // a fault in every guard
			case t.Name() == "Config" && r.heading != "DNS" && f.Key != "routes" && in(reflect.TypeFor[admission.Policy]()):
				r.heading = "Every section"
			case (t.Name() == "Route" || t.Name() == "Operation") && in(reflect.TypeFor[admission.Route]()):
				r.heading = "Every route and operation"
			}
			visit(r, v.FieldByIndex(f.Index))
			eachSetting(v.FieldByIndex(f.Index), visit)
		}
	}
}

// reference returns the default that the reference gives for each setting.
func reference(t *testing.T) map[row]string {
	rows, heading := map[row]string{}, ""
	tableRow := regexp.MustCompile("^\\| `(\\w+)` \\|([^|]*)\\|")
	for line := range strings.Lines(read(t, "../docs/policy.md")) {
		if strings.HasPrefix(line, "#") {
			heading = strings.Trim(line, "# \r\n")
		} else if m := tableRow.FindStringSubmatch(line); m != nil {
			rows[row{heading, m[1]}] = strings.TrimSpace(m[2])
		}
	}
	return rows
}

func TestTheReferenceAndTheFixtureHaveEverySetting(t *testing.T) {
	used := map[row]bool{}
	// The first fixture is released. The others have the settings added since.
	for _, name := range []string{"testdata/v1.yaml", "testdata/v1-added.yaml", "testdata/v1-unreleased.yaml", "testdata/v1-kept.yaml", "testdata/v1-dns.yaml"} {
		fixture, err := config.Load(name)
		if upgrade := "state_file: none"; err != nil && strings.Contains(err.Error(), upgrade) {
			fixture, err = config.Parse(name, []byte(read(t, name)+upgrade))
		}
		if err != nil {
			t.Fatal(err)
		}
		eachSetting(reflect.ValueOf(fixture), func(r row, v reflect.Value) { used[r] = used[r] || !v.IsZero() })
	}
	documented := reference(t)
	for r := range used {
		if _, ok := documented[r]; !ok {
			t.Errorf("docs/policy.md lacks a row for %s under the heading %q", r.key, r.heading)
		}
		if !used[r] {
			t.Errorf("no fixture sets %s (%s); add it to testdata/v1-unreleased.yaml", r.key, r.heading)
		}
	}
	for r := range documented {
		if _, ok := used[r]; !ok {
			t.Errorf("docs/policy.md has %s under %q, which is no setting", r.key, r.heading)
		}
	}
}

func TestTheReferenceGivesTheRealDefaults(t *testing.T) {
	var f config.File
	var errs [5]error
	f.HTTP, errs[0] = f.HTTP.Resolve()
	f.UDP, errs[1] = udpguard.Config{Sessions: &udpguard.Sessions{}}.Resolve()
	f.TCP, errs[2] = f.TCP.Resolve()
	f.GRPC, errs[3] = f.GRPC.Resolve()
	f.DNS, errs[4] = f.DNS.Resolve()
	if err := errors.Join(errs[:]...); err != nil {
		t.Fatal(err)
	}
	actual := map[string]string{}
	for _, s := range policyfile.Flatten(f) {
		actual[s.Path] = "`" + s.Text + "`"
	}
	prefixes := map[string]string{"Every section": "http.", "Keys": "http.keys.", "HTTP": "http.", "UDP": "udp.", "UDP sessions": "udp.sessions.", "TCP": "tcp.", "DNS": "dns.", "gRPC": "grpc."}
	for r, given := range reference(t) {
		if prefix, ok := prefixes[r.heading]; ok && strings.HasPrefix(given, "`") && given != actual[prefix+r.key] {
			t.Errorf("docs/policy.md gives %s for %s, but the default is %s", given, prefix+r.key, actual[prefix+r.key])
		}
	}
}
