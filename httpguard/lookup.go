package httpguard

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/guard"
)

// A reader lets an operator's look-up read what a client sends as the guard does.
type reader struct{ *Guard }

// Identity takes the value with or without the name of its header, cookie or parameter.
func (g reader) Identity(name, sent string) (string, bool) {
	s := g.core.Rules.Load()
	src, isRead := s.sources[name]
	if !isRead {
		return sent, true
	}
	r, credentials := &http.Request{Header: http.Header{}, URL: new(url.URL)}, guard.WithoutName(sent, "Authorization")
	scheme, _, _ := strings.Cut(credentials, " ")
	switch {
	case src.Header != "":
		r.Header.Set(src.Header, guard.WithoutName(sent, src.Header))
	case src.Bearer, src.BasicUser && strings.EqualFold(scheme, "Basic"):
		r.Header.Set("Authorization", credentials)
	case src.BasicUser:
		r.SetBasicAuth(sent, "")
	case src.Cookie != "":
		r.Header.Set("Cookie", src.Cookie+"="+strings.TrimPrefix(guard.WithoutName(sent, "Cookie"), src.Cookie+"="))
	case src.Query != "":
		r.URL.RawQuery = url.QueryEscape(src.Query) + "=" + strings.TrimPrefix(sent, src.Query+"=")
	default:
		r.SetPathValue(src.Path, sent)
	}
	claim := src.read(r, &route{bound: true}, s.patterns.Ignores)
	return claim.Value()
}

// Request takes a path or a URL, after a method unless that is GET.
func (g reader) Request(text string) (engine.Trial, map[string]string, error) {
	method, target := http.MethodGet, text
	if words := strings.Fields(text); len(words) > 1 { // a log's line may go on with the protocol
		method, target = strings.ToUpper(words[0]), words[1]
	}
	u, err := url.ParseRequestURI(target)
	if err != nil || !httpToken.MatchString(method) {
		return engine.Trial{}, nil, errors.New("want a request such as GET /orders/7")
	}
	s, r := g.core.Rules.Load(), &http.Request{Method: method, URL: u, Host: u.Host, Header: http.Header{}}
	rt := s.match(r)
	t := g.trial(rt, r)
	if g.endpoint == nil { // the program's own function is for real requests
		t.Endpoint.Method, t.Endpoint.Path = method, u.Path
	}
	identities := map[string]string{}
	for name, src := range s.sources {
		claim := src.read(r, rt, s.patterns.Ignores)
		value, ok := claim.Value()
		if !ok {
			return t, nil, errors.New("the guard cannot decode its " + name + ", and answers such a request with 400")
		}
		if !claim.IsEmpty() {
			identities[name] = value
		}
	}
	return t, identities, nil
}

func (g reader) OnRoute(name string) engine.Trial {
	rt := g.core.Rules.Load().byName[name]
	if rt == nil {
		rt = &route{name: name}
	}
	return g.trial(rt, &http.Request{Method: http.MethodGet})
}

// trial takes the client for one that the program does not let use the reserves.
func (g reader) trial(rt *route, r *http.Request) (t engine.Trial) {
	t.Route, t.Cached = rt.name, rt.cacheable(r)
	for _, via := range rt.via {
		t.Via = append(t.Via, via.name)
	}
	t.Class = engine.AsUnchecked
	if rt.via != nil || g.isCritical != nil {
		t.Class = engine.AsNormal
	}
	return t
}
