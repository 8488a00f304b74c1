package config_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/config"
	"github.com/weir/weir/internal/policyfile"
)

var update = flag.Bool("update", false, "rewrite testdata/v1.txt")

func read(tb testing.TB, path string) string {
	tb.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	return string(data)
}

func parse(tb testing.TB, text string) config.File {
	tb.Helper()
	f, err := config.Parse("testdata/weir.yaml", []byte(text))
	if err != nil {
		tb.Fatal(err)
	}
	return f
}

func TestLoadReadsASample(t *testing.T) {
	f, err := config.Load("testdata/weir.yaml")
	if err != nil {
		t.Fatal(err)
	}
	drop, _ := filepath.Abs("testdata/drop.txt")
	for i, c := range [][2]any{
		{f.HTTP.Limits[1], admission.Limit{Name: "network", By: admission.ByNetwork, Rate: budget.PerSecond(400), Burst: 1600, Reserve: budget.Reserve{Percent: 10}}},
		{f.HTTP.Routes[1].Limits[0].Plans, map[string]admission.Plan{"pro": {Window: budget.PerMinute(600)}}},
		{f.HTTP.Routes[2].MaxBody, int64(1 << 30)},
		{f.HTTP.DenyFiles, []string{drop}},
		{f.HTTP.TrustedProxies, []string{"10.0.0.0/8"}},
		{f.UDP.MaxDatagram, 1400},
		{f.TCP.Limits[0].Concurrency, 64},
	} {
		if !reflect.DeepEqual(c[0], c[1]) {
			t.Errorf("%d: got %+v, want %+v", i, c[0], c[1])
		}
	}
}

func TestASectionLeftOutIsTheZeroConfig(t *testing.T) {
	for _, text := range []string{"version: 1", `{"version": 1}`, "version: 1\nudp: {}"} {
		if f := parse(t, text); !reflect.DeepEqual(f, config.File{Version: 1}) {
			t.Errorf("%q: got %+v", text, f)
		}
	}
}

func TestVersion1KeepsItsMeaning(t *testing.T) {
	f, err := config.Load("testdata/v1.yaml")
	if err != nil {
		t.Fatal(err)
	}
	dir, _ := filepath.Abs("testdata")
	var got strings.Builder
	for _, s := range policyfile.Flatten(f) {
		fmt.Fprintf(&got, "%s: %s\n", s.Path, strings.ReplaceAll(s.Text, dir+string(filepath.Separator), ""))
	}
	if *update {
		write(t, "testdata/v1.txt", got.String())
	}
	if want := strings.ReplaceAll(read(t, "testdata/v1.txt"), "\r", ""); got.String() != want {
		t.Errorf("v1.yaml no longer means what v1.txt says, but:\n%s", &got)
	}
}

func write(tb testing.TB, path, text string) {
	tb.Helper()
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		tb.Fatal(err)
	}
}

func inUTF16(text string, low, high int) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		b = append(b, byte(unit>>low), byte(unit>>high))
	}
	return string(b)
}

func TestAFileMeansTheSameHoweverItWasSaved(t *testing.T) {
	text := strings.ReplaceAll(read(t, "testdata/v1.yaml"), "\r", "")
	var tree any
	if err := yaml.Unmarshal([]byte(text), &tree); err != nil {
		t.Fatal(err)
	}
	asJSON, _ := json.MarshalIndent(tree, "\t", "\t")
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	want := parse(t, text)
	for name, variant := range map[string]string{
		"BOM":                       "\ufeff" + text,
		"CRLF":                      crlf,
		"CR":                        strings.ReplaceAll(text, "\n", "\r"),
		"UTF-16LE":                  inUTF16("\ufeff"+crlf, 0, 8),
		"UTF-16BE":                  inUTF16("\ufeff"+text, 8, 0),
		"a Latin-1 comment":         "# Z\xfcrich\n" + text,
		"document marks":            "---\n" + text + "...\n",
		"an empty last document":    text + "---\n# nothing\n",
		"tabs after colons":         strings.ReplaceAll(text, ": ", ":\t"),
		"JSON":                      "\t" + string(asJSON),
		"JSON with escaped slashes": "\ufeff" + strings.ReplaceAll(string(asJSON), "/", `\/`),
	} {
		t.Run(name, func(t *testing.T) {
			if got := parse(t, variant); !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestNumbersAreReadAsPeopleAndToolsWriteThem(t *testing.T) {
	for text, want := range map[string]int64{
		"1400": 1400, `"1400"`: 1400, "1_400": 1400, "1400B": 1400, "1.048576e+06": 1 << 20, "64KiB": 64 << 10,
		"64 kib": 64 << 10, "1Mi": 1 << 20, "1.5GiB": 3 << 29, "none": budget.None,
	} {
		if got := parse(t, "version: 1\nhttp:\n  max_body: "+text).HTTP.MaxBody; got != want {
			t.Errorf("%s: got %d, want %d", text, got, want)
		}
	}
	for text, want := range map[string]time.Duration{
		"500ms": 500 * time.Millisecond, "1.5s": 1500 * time.Millisecond, "1h 30 m": 90 * time.Minute,
		"2d": 48 * time.Hour, "1d12h": 36 * time.Hour, "None": budget.None,
	} {
		if got := parse(t, "version: 1\nhttp:\n  body_timeout: "+text).HTTP.BodyTimeout; got != want {
			t.Errorf("%s: got %v, want %v", text, got, want)
		}
	}
}

func TestOwnKeysWinOverMergedOnesAndEarlierMergesOverLater(t *testing.T) {
	f := parse(t, `
version: 1
tcp:
  limits:
    - &a {name: a, by: address, rate: 1/s, burst: 1}
    - &b {name: b, by: network, rate: 2/s, concurrency: 2}
    - {name: c, burst: 3, <<: [*a, *b]}`)
	want := admission.Limit{Name: "c", By: admission.ByAddress, Rate: budget.PerSecond(1), Burst: 3, Concurrency: 2}
	if got := f.TCP.Limits[2]; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestAnAliasedListOfFilesIsResolvedOnceForEachUse(t *testing.T) {
	f := parse(t, "version: 1\nhttp: {deny_files: &f [drop.txt]}\ntcp: {deny_files: *f}")
	if drop, _ := filepath.Abs("testdata/drop.txt"); f.HTTP.DenyFiles[0] != drop || f.TCP.DenyFiles[0] != drop {
		t.Errorf("got %q and %q", f.HTTP.DenyFiles, f.TCP.DenyFiles)
	}
}

func TestEachMistakeGetsOneFaultWithItsLineAndRemedy(t *testing.T) {
	const http, limit = "version: 1\nhttp:\n  ", "version: 1\nhttp:\n  limits:\n    - name: a\n      by: address\n      "
	for _, c := range [][2]string{
		{"", `: the file is empty`},
		{"# only a comment", `: the file is empty`},
		{"<html></html>", `:1: "<html></html>": want settings`},
		{"version: 1\n\x00\x00\x00", ":2: this is binary"},
		{inUTF16("version: 1\n", 0, 8), ":1: this is binary, damaged or in UTF-16 with no byte order mark"},
		{"http: {}", `: version: is missing; start the file with "version: 1"`},
		{"version: 0", ":1: version: 0: want 1"},
		{"version: v1", `:1: version: "v1": want a whole number`},
		{"future: x\nversion: 2", ":2: version: 2 is newer than this release of weir, which reads version 1; upgrade weir"},
		{"version: 1\n---\nversion: 1", ":3: a second document starts here"},
		{"version: 1\nhttp:", ":2: http: has no value; indent its settings beneath it, or write {}"},
		{"version: 1\nmax_body: 1MiB", `:2: "max_body": unknown key; want one of version, state_file, http, `},
		{"version: 1\nhttp:\n\tmode: shadow", ":3: not valid YAML: found character that cannot start any token; indent with spaces"},
		{http + "mode: shadow\n  strict: false\n max_body: 1", ":5: not valid YAML"},
		{http + "mode: shadow\n  routes: [{name: a, match: [/a/{id}]}]", ":4: not valid YAML: did not find expected ',' or ']'; indent with spaces, and put quotes"},
		{"version:\u00a01\nhttp: {}", ":1: column 9 has a non-breaking"},
		{"```yaml\nversion: 1\n```", ":1: this is a Markdown fence"},
		{http + "deny: *list", ":3: not valid YAML: unknown anchor 'list'"},
		{http + "mode: shadow\n  mode: enforce", ":4: http.mode: is already set on line 3"},
		{http + "mode: shadwo", `:3: http.mode: "shadwo": want enforce or shadow`},
		{http + "mode: ~", ":3: http.mode: has no value"},
		{http + "mode: !env MODE", `:3: http.mode: "!env": tags are not supported`},
		{http + "mode: sh\xe4dow", "some bytes are not UTF-8"},
		{http + "maxBody: 1", `:3: http: "maxBody": unknown key; did you mean max_body?`},
		{http + "\"\\e[2J\": 1", `:3: http: "\x1b[2J": unknown key; want one of mode, `},
		{http + "keys: {max:5}", `"max:5": unknown key; want one of max, `},
		{http + "<<: 5", `:3: http.<<: "5": want an alias of settings`},
		{http + "strict: maybe", `:3: http.strict: "maybe": want true or false`},
		{http + "deny: 192.0.2.1", `:3: http.deny: "192.0.2.1": want a list`},
		{http + "deny:\n    - 192.0.2.1\n    - 192.0.2.256", `:5: http.deny[1]: "192.0.2.256"`},
		{http + "deny: [null]", ":3: http.deny[0]: has no value"},
		{http + "deny_files: [missing.txt]", ":3: http.deny_files[0]: "},
		{http + `deny_files: ["a\nb"]`, `a\nb`},
		{http + "trusted_proxies: [0.0.0.0/0]", ":3: http.trusted_proxies[0]: "},
		{http + "limits: []", ":3: http.limits: [] could mean the default limits or none"},
		{http + "failure_statuses: []", ":3: http.failure_statuses: [] could mean the default statuses or none"},
		{http + "routes: [{name: a, failure_statuses: []}]", ":3: http.routes[0].failure_statuses: [] could mean"},
		{http + "trusted_proxies:\n    - 10.0.0.1 - 10.0.0.3\n    - 10.0.0.9\n     - 192.0.2.1", `:5: http.trusted_proxies[1]: "10.0.0.9 - 192.0.2.1": the next item is indented further`},
		{http + "max_body: -1", `:3: http.max_body: "-1": is negative; want a number of bytes, such as 1400, 64KiB or 1MiB, or none`},
		{http + "max_body: 0", `:3: http.max_body: "0": could mean the default or none`},
		{http + "max_body: 10MB", "could count in 1000s or in 1024s; write 10MiB"},
		{http + "max_body: 1.1GiB", "write it in a smaller unit"},
		{http + "max_body: 9999999TiB", "is too large"},
		{http + "body_timeout: 30", `"30": want a duration with its unit`},
		{http + "body_timeout: 1 000s", `want a duration with its unit`},
		{http + "routes:\n    - name: a\n      match:\n        - /a\n        - /files/*", ":7: http.routes[0].match[1]: "},
		{limit + "rate: 10/sec0\n      burst: 5", `:6: http.limits[0].rate: "10/sec0": want COUNT/PERIOD, such as 10/s`},
		{limit + `rate: ""`, ":6: http.limits[0].rate: has no value"},
		{limit + "rtae: 10/s", `:6: http.limits[0]: "rtae": unknown key; did you mean rate?`},
		{limit + "mode: shadow", ":4: http.limits[0]: limits nothing"},
		{limit + "concurrency: -4", `:6: http.limits[0].concurrency: "-4": is negative`},
		{limit + "concurrency: none", `"none": cannot be none`},
		{limit + "concurrency: 010", "could be octal or decimal"},
		{limit + "concurrency: 1.000", "could mark thousands or a fraction"},
		{limit + "concurrency: 2.5", "want a whole number"},
		{"{\n\"version\": 1,\n\"udp\": {\n\"workers\": null}}", ":4: udp.workers: has no value"},
		{"{\"version\": 1,\n\"version\": 1}", ":2: version: is already set on line 1"},
	} {
		_, err := config.Parse("p.yaml", []byte(c[0]))
		if err == nil || !strings.HasPrefix(err.Error(), "p.yaml:") || !strings.Contains(err.Error(), c[1]) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q:\ngot  %v\nwant %s", c[0], err, c[1])
		}
	}
	_, err := config.Parse("p.json", []byte("{\n\"version\": 1,\n}"))
	if err == nil || !strings.HasPrefix(err.Error(), "p.json:3: not valid JSON") {
		t.Errorf("a trailing comma: %v", err)
	}
}

func TestEveryFaultIsReportedAtOnceInTheOrderOfTheFile(t *testing.T) {
	_, err := config.Parse("p.yaml", []byte(`version: 1
tcp:
  accept_rate: fast
  limits:
    - by: client
      name: a
      rate: 0/s
udp:
  wokers: 4
  max_datagram: 1MiB
http:
  routes:
    - name: a
      use: [nothing]`))
	var got []string
	for _, e := range err.(interface{ Unwrap() []error }).Unwrap() {
		f, _ := errors.AsType[*policyfile.Fault](e)
		got = append(got, fmt.Sprint(f.Line, " ", f.Setting))
	}
	want := []string{"3 tcp.accept_rate", "5 tcp.limits[0].by", "7 tcp.limits[0].rate", "9 udp", "10 udp.max_datagram", "14 http.routes[0].use[0]"}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got:\n%v", err)
	}
}

// hostile returns files that must be refused, and with what words.
func hostile() map[string][2]string {
	bomb := "version: 1\na0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	merges := "version: 1\na0: &a0 {mode: shadow}\n"
	for i := 1; i < 12; i++ {
		aliases := strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9)
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, aliases)
		merges += fmt.Sprintf("a%d: &a%[1]d {<<: [%s]}\n", i, aliases)
	}
	return map[string][2]string{
		"too large":      {"version: 1\n" + strings.Repeat("#", 1<<20), "over the limit of 1 MiB"},
		"alias bomb":     {bomb, "the aliases expand"},
		"merge bomb":     {merges + "http: *a11", "the aliases expand"},
		"one long alias": {"version: 1\nhttp: {deny: [&a " + strings.Repeat("1", 1<<19) + strings.Repeat(", *a", 1000) + "]}", "the aliases expand"},
		"alias cycle":    {"version: 1\nhttp: &a {<<: *a}", "nested more than 32 levels"},
		"deep YAML":      {"version: 1\nhttp: " + strings.Repeat("[", 500_000), "exceeded max depth"},
		"deep JSON":      {`{"http": ` + strings.Repeat("[", 5000) + strings.Repeat("]", 5000) + "}", "nested more than 32 levels"},
		"many faults":    {"version: 1\nhttp: {limits: [" + strings.Repeat("x, ", 20_000) + "]}", "stopped looking for faults"},
		"many limits":    {"version: 1\nhttp: {limits: [" + strings.Repeat("{}, ", 20_000) + "]}", "over the limit of 10000"},
	}
}

func TestHostileFilesAreRefused(t *testing.T) {
	for name, c := range hostile() {
		path := filepath.Join(t.TempDir(), "p.yaml")
		write(t, path, c[0])
		if _, err := config.Load(path); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%s: got %.200v, want %s", name, err, c[1])
		}
	}
}

func BenchmarkRefuse(b *testing.B) {
	for name, c := range hostile() {
		b.Run(name, func(b *testing.B) {
			for data := []byte(c[0]); b.Loop(); {
				if _, err := config.Parse("p.yaml", data); err == nil {
					b.Fatal("accepted")
				}
			}
		})
	}
}

// A file is either accepted by every guard, or refused with printable faults on
// lines that it has.
func FuzzParse(f *testing.F) {
	f.Add(regexp.MustCompile(`.*_files:.*`).ReplaceAllString(read(f, "testdata/v1.yaml"), ""))
	f.Add(`{"version": 1, "http": {"limits": [{"name": "a", "by": "global", "rate": "1/s"}]}}`)
	f.Add("version: 1\nudp: &a {<<: [*a], max_datagram: 1.5KiB}")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := config.Parse("testdata/p.yaml", []byte(text))
		if err == nil {
			_, httpErr := file.HTTP.Resolve()
			_, udpErr := file.UDP.Resolve()
			_, tcpErr := file.TCP.Resolve()
			if err := errors.Join(httpErr, udpErr, tcpErr); err != nil || file.Version != 1 {
				t.Fatalf("accepted version %d, but: %v", file.Version, err)
			}
			return
		}
		fault, ok := errors.AsType[*policyfile.Fault](err)
		if !ok || fault.Problem == "" || fault.Line > len(text)+1 {
			t.Fatalf("not a fault of the file: %v", err)
		}
		if strings.ContainsFunc(err.Error(), func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
			t.Fatalf("not printable: %q", err)
		}
	})
}
