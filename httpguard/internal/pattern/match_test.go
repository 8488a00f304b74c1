package pattern

import (
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
)

// A chosen is the pattern that a ServeMux picks.
type chosen string

func (chosen) ServeHTTP(http.ResponseWriter, *http.Request) {}

// agree checks a table against a ServeMux with the same patterns: what the mux
// would serve is among the table's readings, and the table invents no others
// for a plain path that the mux matches exactly.
func agree(t *testing.T, patterns []string, method, host, target string) {
	u, err := url.ParseRequestURI(target)
	if err != nil || method == "" {
		return
	}
	r := &http.Request{Method: method, Host: host, URL: u}
	if method == http.MethodConnect || slices.Contains(strings.Split(strings.ToUpper(u.EscapedPath()), "/"), "%2F") {
		return // ServeMux keeps a CONNECT's port, and mistakes the segment %2F for a trailing slash
	}
	var table Table[string]
	mux := http.NewServeMux()
	for _, text := range patterns {
		if _, err := table.Add(text, text); err == nil && !strings.Contains(strings.ToUpper(text), "%2F") {
			mux.Handle(text, chosen(text))
		} else if err == nil {
			return
		}
	}
	p, readings := table.Match(r)
	if readings == nil {
		readings = []*Pattern[string]{p}
	}
	var got []string
	for _, p := range readings {
		if got = append(got, ""); p != nil {
			got[len(got)-1] = p.Value
		}
	}
	h, want := mux.Handler(r)
	if _, served := h.(chosen); !served && want != "" {
		return // a redirect
	}
	exact := want != "" && !strings.HasSuffix(want, "/") && !strings.HasSuffix(want, "...}")
	plain := u.RawPath == "" && isClean(u.Path) && host == plainHost(host)
	if !slices.Contains(got, want) || exact && plain && len(got) > 1 {
		t.Fatalf("patterns %q, request %s %s %s: got %q, ServeMux has %q", patterns, method, host, target, got, want)
	}
}

func TestTableAgreesWithServeMux(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[rng.IntN(len(from))] }
	tables := 1500
	if testing.Short() {
		tables = 200
	}
	for range tables {
		var patterns []string
		for range 6 {
			text := pick("", "", "GET ", "HEAD ", "POST ") + pick("", "", "h")
			for i := range rng.IntN(3) {
				text += "/" + pick("a", "b", "%61", "{"+"xyz"[i:i+1]+"}")
			}
			patterns = append(patterns, text+pick("", "/a", "/", "/{$}", "/{rest...}"))
		}
		for range 4 {
			target := ""
			for range 1 + rng.IntN(3) {
				target += "/" + pick("a", "a", "a", "b", "b", "c", "", "..", "%61", "a%2Fb")
			}
			agree(t, patterns, pick("GET", "HEAD", "POST"), pick("h", "h:80", "other"), target)
		}
	}
}

func FuzzMatch(f *testing.F) {
	f.Add("/a/\nPOST /a/b\n/a/{x}/c", "POST", "h", "/a/b")
	f.Add("h/\nGET /{$}\nHEAD /a/{rest...}", "HEAD", "h:80", "/a/%62/")
	f.Add("/é/{x}\n/", "GET", "H.", "/%C3%A9/a%2Fb")
	f.Fuzz(func(t *testing.T, patterns, method, host, target string) {
		agree(t, strings.SplitN(patterns, "\n", 8), method, host, target)
	})
}

func BenchmarkMatch(b *testing.B) {
	for name, ignores := range map[string]Ignores{"strict": {}, "default": {Suffix: true, Case: true, Tail: true}} {
		table := Table[string]{Ignores: ignores}
		for _, text := range []string{"POST /login", "GET /healthz", "/api/", "PUT /api/files/", "GET /api/users/{id}"} {
			if _, err := table.Add(text, text); err != nil {
				b.Fatal(err)
			}
		}
		r := &http.Request{Method: http.MethodGet, URL: &url.URL{Path: "/api/users/7"}}
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				table.Match(r)
			}
		})
	}
}
