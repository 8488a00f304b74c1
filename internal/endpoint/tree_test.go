package endpoint

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/weir/weir/keying"
)

type leaf = Leaf[struct{}]

// A site sends requests to a tree, a millisecond apart, from its clients in turn.
type site struct {
	Tree[struct{}]
	*rand.Rand
	clients []keying.Key
	sent    int
	clock   time.Duration
	gap     time.Duration
}

func newSite(clients int) *site {
	s := &site{Rand: rand.New(rand.NewPCG(1, 2)), gap: time.Millisecond}
	for i := range clients {
		s.clients = append(s.clients, keying.Host(netip.AddrFrom4([4]byte{192, 0, 2, byte(i)})))
	}
	return s
}

func (s *site) send(r Request) *leaf {
	s.sent++
	s.clock += s.gap
	return s.Find(&r, s.clients[s.sent%len(s.clients)], int64(s.clock))
}

func (s *site) get(path string) *leaf { return s.send(Request{Method: "GET", Path: path}) }

func (s *site) repeat(r Request) (l *leaf) {
	for range 20 {
		l = s.send(r)
	}
	return l
}

// draw sends n requests, and returns how many each leaf got.
func (s *site) draw(n int, path func() string) map[*leaf]int {
	got := map[*leaf]int{}
	for range n {
		got[s.get(path())]++
	}
	return got
}

func (s *site) text(alphabet string, n int) string {
	b := make([]byte, n)
	for i := range b {
		b[i] = alphabet[s.IntN(len(alphabet))]
	}
	return string(b)
}

const lower = "abcdefghijklmnopqrstuvwxyz"

// word returns a different pronounceable word for each i.
func word(i int) string {
	w := "ka"
	for ; i > 0; i /= 50 {
		w += string("bdfglmnprs"[i%10]) + string("aeiou"[i/10%5])
	}
	return w
}

func count(n *leaf) int {
	if n == nil {
		return 0
	}
	total := 1 + count(n.wildcard)
	for _, w := range n.words {
		total += count(w)
	}
	return total
}

func (s *site) checkBounds(t *testing.T) {
	t.Helper()
	// The route and its standard methods are added even to a full tree.
	if n := count(&s.top) - 1; n != s.nodes || n > maxNodes+16 || len(s.sightings) > maxSightings {
		t.Fatalf("%d nodes, counted as %d, and %d sightings", n, s.nodes, len(s.sightings))
	}
}

func TestAPathIsLearntInFourSightingsFromOneAddress(t *testing.T) {
	s := newSite(1)
	path := func(last string) string { return fmt.Sprintf("/api/v1/u/%d/%s", s.Int(), last) }
	learnt := map[*leaf]bool{}
	for _, last := range []string{"timeline", "photo"} {
		s.draw(3, func() string { return path(last) })
		for l := range s.draw(100, func() string { return path(last) }) {
			learnt[l] = true
		}
	}
	if len(learnt) != 2 {
		t.Errorf("%d leaves, want 2", len(learnt))
	}
}

func TestNames(t *testing.T) {
	for want, r := range map[string]Request{
		"*":                            {},
		"GET /":                        {Method: "GET", Path: "/"},
		"GET /u/*/timeline":            {Method: "GET", Path: "/u/17//timeline/", Route: "users"},
		"GET /static/*":                {Method: "GET", Path: "/static/app.css"},
		"PROPFIND /dav":                {Method: "PROPFIND", Path: "/dav"},
		"/healthz":                     {Path: "/healthz"},
		"POST /v2/getUserByID/graphql": {Method: "POST", Path: "/v2/getUserByID/graphql"},
		"/shop.v1.Orders/ListOrders":   {Name: "/shop.v1.Orders/ListOrders", Method: "POST", Path: "/x"},
		"GET /*/*/*":                   {Method: "GET", Path: "/a\nb/\xffoo/<script>"},
		"GET /to/*":                    {Method: "GET", Path: "/to/ann@example.com"},
	} {
		if l := newSite(9).repeat(r); l.Name() != want || l.Route() != r.Route {
			t.Errorf("%+v is %q of route %q, want %q", r, l.Name(), l.Route(), want)
		}
	}
}

func TestRoutesMethodsAndNamesAreToldApart(t *testing.T) {
	s, seen := newSite(1), map[*leaf]bool{}
	for _, r := range []Request{{}, {Route: "a"}, {Method: "GET"}, {Method: "PUT"}, {Method: "GET", Route: "a"},
		{Name: "GET"}, {Name: "report-2024"}, {Name: "report-2025"}, {Method: byName}, {Method: "LOCK"}} {
		l := s.repeat(r)
		if seen[l] {
			t.Errorf("%+v shares a leaf", r)
		}
		seen[l] = true
	}
}

func TestWhatOnePersonUsesIsNotShown(t *testing.T) {
	s := newSite(3)
	for i := range 20 {
		s.clients = append(s.clients, keying.Host(netip.MustParseAddr(fmt.Sprintf("2001:db8:1:%x::1", i))))
	}
	for range 10 {
		if name := s.repeat(Request{Method: "GET", Path: "/reset/sesame"}).Name(); name != "GET /*/*" {
			t.Fatal(name)
		}
		if name := s.repeat(Request{Name: "sesame"}).Name(); name != "*" {
			t.Fatal(name)
		}
	}
	roaming := newSite(50)
	roaming.gap = time.Hour
	for range 50 {
		for range 5 {
			roaming.Find(&Request{Path: "/sesame"}, roaming.clients[roaming.sent%50], int64(roaming.clock))
		}
		if name := roaming.send(Request{Path: "/sesame"}).Name(); name != "/*" {
			t.Fatalf("with a new address each hour: %s", name)
		}
	}
}

func TestSharedTokensAreNotShown(t *testing.T) {
	s, upper := newSite(1), strings.ToUpper(lower)
	for _, alphabet := range []string{lower, upper, lower + upper, lower + upper + "0123456789-_", "0123456789abcdef"} {
		shown := 0
		for range 1000 {
			token := s.text(alphabet, 24)
			if strings.Contains(newSite(9).repeat(Request{Path: "/hook/" + token}).Name(), token) {
				shown++
			}
		}
		if shown > 10 {
			t.Errorf("%d of 1000 tokens from %q are shown", shown, alphabet)
		}
	}
}

func TestThinSiblingsAreToldApartBesideAFlood(t *testing.T) {
	for _, format := range []string{"/%s", "/api/%s/42", "/api/%s/42/detail"} {
		s := newSite(1)
		path := func() string { return fmt.Sprintf(format, word(s.IntN(150))) }
		for range 40 * 50 { // 40 s, in which each is called every 3 s
			s.get(path())
			s.draw(19, func() string { return fmt.Sprintf(format, s.text(lower, 9)) })
		}
		if n := len(s.draw(3000, path)); n != 150 {
			t.Errorf("%s: %d leaves, want 150", format, n)
		}
	}
}

func TestIDsAndNamesCollapse(t *testing.T) {
	var s *site
	popular := func(n uint64) func() string {
		zipf := rand.NewZipf(rand.New(rand.NewPCG(3, 4)), 1.1, 1, n-1)
		return func() string { return word(int(zipf.Uint64())) }
	}
	among := func(n int) func() string { return func() string { return word(s.IntN(n)) } }
	for name, c := range map[string]struct {
		id     func() string
		suffix string
		most   int
	}{
		"numbers":               {func() string { return fmt.Sprint(s.IntN(50)) }, "", 1},
		"hashes":                {func() string { return fmt.Sprintf("%016x", uint64(s.IntN(50)+1)*0x9e3779b97f4a7c15) }, "", 1},
		"files":                 {among(50), ".png", 1},
		"50 users":              {among(50), "/timeline", 1},
		"50, deeper":            {among(50), "/posts/7/likes", 1},
		"50, popular":           {popular(50), "/timeline", 3},
		"100,000, popular":      {popular(100_000), "/timeline", 3},
		"1,000 last":            {among(1000), "", 1},
		"100,000 last":          {among(100_000), "", 3},
		"100,000 last, popular": {popular(100_000), "", 8},
	} {
		s = newSite(1)
		s.gap = 10 * time.Millisecond
		path := func() string { return "/u/" + c.id() + c.suffix }
		s.draw(6000, path)
		if n := len(s.draw(70_000, path)); n > c.most {
			t.Errorf("%s: %d leaves from the second minute to the twelfth, want at most %d", name, n, c.most)
		}
		s.checkBounds(t)
	}
}

func TestAFloodNeitherPushesOutNorKeepsOut(t *testing.T) {
	var s *site
	for name, invent := range map[string]func(i int) Request{
		"once":      func(int) Request { return Request{Method: "GET", Path: "/api/" + s.text(lower, 9)} },
		"recurring": func(i int) Request { return Request{Method: "GET", Path: "/api/x" + word(i/5) + "/list"} },
		"siblings":  func(i int) Request { return Request{Method: "GET", Path: "/api/x" + word(i%3000)} },
		"deep": func(int) Request {
			return Request{Method: "GET", Path: "/" + strings.Join(strings.Split(s.text("abcdef1", 12), ""), "/")}
		},
		"methods": func(i int) Request { return Request{Method: word(i / 5), Path: "/api"} },
		"names":   func(i int) Request { return Request{Name: word(i / 5)} },
	} {
		s = newSite(1)
		s.gap = 10 * time.Millisecond
		path := func(i int) string { return "/api/" + word(i%10) + "/list" }
		var known [10]*leaf
		for i := range 100 {
			known[i%10] = s.get(path(i))
		}
		for i := range 50_000 {
			s.send(invent(i))
			if i%301 == 0 && s.get(path(i)) != known[i%10] {
				t.Fatalf("%s: %s was pushed out", name, path(i))
			}
		}
		s.checkBounds(t)
		isLearnt := func(segment string) bool {
			return s.repeat(Request{Method: "GET", Path: "/api/" + segment}).text == segment
		}
		for i := range 6000 {
			s.send(invent(i))
			s.get("/api/busy")
		}
		if !isLearnt("busy") {
			t.Errorf("%s: a busy endpoint is not learnt during the flood", name)
		}
		s.clock += 6 * time.Minute
		if !isLearnt("thin") {
			t.Errorf("%s: an endpoint is not learnt after the flood", name)
		}
		if got := known[0].Name(); got != "GET /*/*/*" {
			t.Errorf("%s: an old leaf is called %q", name, got)
		}
		s.checkBounds(t)
	}
}

func TestFindDoesNotAllocate(t *testing.T) {
	s := newSite(9)
	r := Request{Method: "GET", Path: "/u/17/timeline"}
	s.repeat(r)
	if n := testing.AllocsPerRun(1000, func() { s.send(r) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzFind(f *testing.F) {
	f.Add("", "GET", "/a/b /a/1/c // /\x00\xff", uint8(1))
	f.Add("x\ny", byName, "/a", uint8(200))
	f.Add("", byMethod, "/a/a/a/a/a/a/a/a/a/a/a", uint8(0))
	f.Fuzz(func(t *testing.T, name, method, paths string, gap uint8) {
		s := newSite(9)
		s.gap = time.Duration(gap) * 100 * time.Millisecond
		for path := range strings.SplitSeq(paths, " ") {
			l := s.repeat(Request{Route: "r", Name: name, Method: method, Path: path})
			got := l.Name()
			if got == "" || len(got) > 1024 || !utf8.ValidString(got) || strings.ContainsFunc(got, unicode.IsControl) || l.Route() != "r" {
				t.Fatalf("name %q, route %q", got, l.Route())
			}
		}
		s.checkBounds(t)
	})
}

func BenchmarkFind(b *testing.B) {
	for _, siblings := range []int{1, 4, 120} {
		b.Run(fmt.Sprint("siblings=", siblings), func(b *testing.B) {
			s := newSite(9)
			var requests [1024]Request
			for i := range requests {
				requests[i] = Request{Method: "GET", Path: fmt.Sprintf("/api/%s/%d", word(i%siblings), i)}
				s.repeat(requests[i])
			}
			for i := 0; b.Loop(); i++ {
				s.Find(&requests[i%len(requests)], s.clients[0], int64(s.clock))
			}
		})
	}
}

func TestPeekFindsWhatFindHas(t *testing.T) {
	var tree Tree[int]
	draw := func(n int) *Request {
		paths := []string{"/", "/search", fmt.Sprintf("/u/name%c%c/timeline", 'a'+n%23, 'a'+n%19), fmt.Sprintf("/%d/%d/%d/x", n, n, n)}
		return &Request{Route: []string{"", "api"}[n%2], Method: []string{"GET", "POST", "PURGE"}[n%3], Path: paths[n%7%4], Name: []string{"export", "", "", "", ""}[n%5]}
	}
	if tree.Peek(draw(0)) != nil {
		t.Error("an empty tree has an endpoint")
	}
	for n := range 6000 {
		peeked, found := tree.Peek(draw(n)), tree.Find(draw(n), keying.Key{}, 1)
		if n > 5000 && peeked != found {
			t.Fatalf("%+v: Peek misses %s", draw(n), found.Name())
		}
	}
}
