package replay

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/weir/weir/cmd/weir/internal/accesslog"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/gateset"
)

// identities gives the guard what a log has of the identities that it reads.
type identities struct {
	all       []*identity
	headers   []string // that they are read from
	basicUser bool
}

type identity struct {
	httpguard.Source
	name     string
	requests int64 // that had a value
	skips    bool  // requests without a value skip its limits, although the policy says otherwise
}

func newIdentities(sources map[string]httpguard.Source) *identities {
	ids := new(identities)
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		id := &identity{Source: sources[name], name: name}
		id.Header = http.CanonicalHeaderKey(id.Header)
		ids.all, ids.basicUser = append(ids.all, id), ids.basicUser || id.BasicUser
		if header, _ := id.place(); header != "" && !slices.Contains(ids.headers, header) {
			ids.headers = append(ids.headers, header)
		}
	}
	return ids
}

// place returns the header that holds the identity, if one does, and a description.
func (id *identity) place() (header, description string) {
	switch {
	case id.Header != "":
		return id.Header, "the header " + id.Header
	case id.Bearer:
		return "Authorization", "a bearer token"
	case id.BasicUser:
		return "Authorization", "a user name"
	case id.Cookie != "":
		return "Cookie", "the cookie " + id.Cookie
	case id.Query != "":
		return "", "the parameter " + id.Query
	}
	return "", "the path"
}

// in reports whether e has a value for id. Every line has a path.
func (ids *identities) in(e *accesslog.Entry, id *identity) bool {
	var logged string
	if header, _ := id.place(); header != "" && e.Headers != nil {
		logged = e.Headers[slices.Index(ids.headers, header)]
	}
	scheme, _, _ := strings.Cut(logged, " ")
	switch {
	case id.Header != "":
		return logged != ""
	case id.Bearer:
		return strings.EqualFold(scheme, "Bearer")
	case id.BasicUser:
		return e.User != "" || strings.EqualFold(scheme, "Basic")
	case id.Cookie != "":
		return hasPair(logged, id.Cookie)
	case id.Query != "":
		return hasPair(e.Query, id.Query) || hasPair(e.Query, url.QueryEscape(id.Query))
	}
	return true
}

func hasPair(pairs, name string) bool {
	for pair := range strings.FieldsFuncSeq(pairs, func(r rune) bool { return r == '&' || r == ';' }) {
		if key, _, _ := strings.Cut(pair, "="); strings.TrimSpace(key) == name {
			return true
		}
	}
	return false
}

// sources returns the identities as the guard should read them. Requests that
// lack an identity share one budget, so a log that does not record it would show
// nearly all as refused. It is therefore optional unless the log's start has it.
func (ids *identities) sources(stream *accesslog.Stream) map[string]httpguard.Source {
	sources := map[string]httpguard.Source{}
	for _, id := range ids.all {
		id.skips = !id.Optional
		for e := range stream.Waiting() {
			if ids.in(e, id) {
				id.skips = false
				break
			}
		}
		source := id.Source
		source.Optional = id.Optional || id.skips
		sources[id.name] = source
	}
	return sources
}

// supply puts e's identities into header, and counts them.
func (ids *identities) supply(e *accesslog.Entry, header http.Header) {
	for i, value := range e.Headers {
		if value != "" {
			header[ids.headers[i]] = []string{value}
		}
	}
	if ids.basicUser && e.User != "" && header["Authorization"] == nil {
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(e.User+":")))
	}
	for _, id := range ids.all {
		if ids.in(e, id) {
			id.requests++
		}
	}
}

// unlogged reports whether no request had the named identity.
func (ids *identities) unlogged(name string) bool {
	return !slices.ContainsFunc(ids.all, func(id *identity) bool { return id.name == name && id.requests > 0 })
}

// notes says what became of each identity that has limits.
func (ids *identities) notes(limits []Limit, requests int64) (notes []string) {
	for _, id := range ids.all {
		var names []string
		for _, l := range limits {
			if slices.Contains(gateset.Identities(l.By), id.name) {
				names = append(names, l.Name)
			}
		}
		header, place := id.place()
		list := strings.Join(names, ", ")
		switch {
		case len(names) == 0 || requests == 0:
		case id.requests == 0 && header != "":
			notes = append(notes, fmt.Sprintf("Left out, since no line has %s: %s. Log it, or name its field with --field header.%s=FIELD.", place, list, header))
		case id.requests == 0:
			notes = append(notes, fmt.Sprintf("Left out, since no line has %s: %s. Log the URL with its query.", place, list))
		case id.requests == requests:
			notes = append(notes, fmt.Sprintf("Identity %s came from %s.", id.name, place))
		default:
			others := "shared one budget in"
			if id.Optional || id.skips {
				others = "skipped"
			}
			notes = append(notes, fmt.Sprintf("Identity %s came from %s, which %d of %d requests have. The others %s: %s.",
				id.name, place, id.requests, requests, others, list))
		}
	}
	return notes
}
