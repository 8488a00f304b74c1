// Package review explains a policy file: the limits that each route meets, the
// memory that they can take, and what is valid but probably not meant.
package review

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/config"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/gateset"
	"github.com/weir/weir/internal/policyfile"
	"github.com/weir/weir/internal/wholefile"
	"github.com/weir/weir/tcpguard"
	"github.com/weir/weir/udpguard"
)

// A Review is what there is to say about a valid file.
type Review struct {
	stateFile string
	Warnings  []policyfile.Fault

	path     string
	doc      *policyfile.Document
	sections []*section
	dns      []policyfile.Setting // nil if the file has no such section
	absent   []string
	warned   map[policyfile.Fault]bool
}

// A section is a guard's resolved Config, in terms that all guards share.
type section struct {
	name      string
	policy    admission.Policy // with its routes
	routeWord string           // "route" or "operation"
	fallback  string           // what to call traffic outside any route; empty if there is none
	warn      func()           // adds the warnings that only this guard has
	err       error            // from Resolve, if a list file has changed since the policy was loaded

	patterns   []pattern // of all the routes, in order
	proxyFiles []string
	identities []string // those that the guard finds in a request by itself
	files      []string // a line on each list file
	byName     map[string]placed
	owners     map[string]string // the route that defines a limit, by their names
	priorities map[meeting]bool  // filled on first use
	rows       map[string]string // each limit as it is printed, by name

	settings []policyfile.Setting        // all but the limits and the routes
	isSet    map[policyfile.Setting]bool // the same, filled on first use
	details  [][]policyfile.Setting      // likewise, for each route
	needs    []string                    // what the program must supply
	sources  map[string]source           // by the name of a resolved limit
}

// A source is where the file defines a limit. That need not be the limit's
// place in the resolved Config, to which defaults, presets and sessions add.
type source struct {
	at   string // such as "http.routes[1].limits[0]"; empty if the file does not have it
	name string
}

// File reviews the policy at path, or returns its faults. adapt is nil, except for the
// proxy, which changes the policy before it enforces it.
func File(path string, overrides config.Overrides, adapt func(*config.File) error) (*Review, error) {
	f, err := overrides.LoadPrepared(path, adapt)
	if err != nil {
		return nil, err
	}
	data, err := wholefile.Read(path, policyfile.MaxMiB) // again, for the lines
	if err != nil {
		return nil, err
	}
	doc, err := policyfile.Parse(path, data)
	if err != nil {
		return nil, fmt.Errorf("%s: changed while being checked; try again", path)
	}
	doc.Decode(new(config.File))
	r := &Review{path: path, stateFile: f.StateFile, doc: doc, warned: map[policyfile.Fault]bool{}}

	all := []*section{
		resolve(f.HTTP, httpSection, r.warnOfHTTP),
		resolve(f.UDP, udpSection, r.warnOfUDP),
		resolve(f.TCP, tcpSection, r.warnOfTCP),
	}
	if r.written("grpc") { // few programs have one, so its absence is no news
		all = append(all, resolve(f.GRPC, grpcSection, r.warnOfGRPC))
	}
	if err := r.reviewDNS(f.DNS); err != nil {
		return nil, err
	}
	onlyVersion := r.dns == nil && !slices.ContainsFunc(all, func(s *section) bool { return r.written(s.name) })
	for _, s := range all {
		switch {
		case s.err != nil:
			return nil, s.err
		case adapt != nil && s.name != "http" && (s.name != "tcp" || !r.written("tcp")):
			continue // the proxy has no such limits
		case r.written(s.name), onlyVersion, s.name == "udp" && r.dns != nil || adapt != nil:
			r.sections = append(r.sections, s)
			s.findSources(doc)
			s.findNeeds()
			if err := r.reviewFiles(s); err != nil {
				return nil, err
			}
			r.warnOfPolicy(s)
		default:
			r.absent = append(r.absent, s.name)
		}
		s.warn()
	}
	slices.SortStableFunc(r.Warnings, func(a, b policyfile.Fault) int { return a.Line - b.Line })
	return r, nil
}

// resolve fills in the defaults of a guard's Config, and returns its section.
func resolve[C interface{ Resolve() (C, error) }](c C, describe func(C) *section, warn func(C)) *section {
	c, err := c.Resolve()
	s := describe(c)
	s.warn, s.err = func() { warn(c) }, err
	return s
}

func (r *Review) written(setting string) bool {
	_, ok := r.doc.Written(setting)
	return ok
}

func httpSection(c httpguard.Config) *section {
	s := &section{name: "http", policy: c.Policy, routeWord: "route", fallback: "all requests", settings: plain(c), proxyFiles: c.TrustedProxyFiles}
	s.identities = slices.Collect(maps.Keys(c.Identities))
	for _, rt := range c.Routes {
		s.fallback = "any other request"
		s.addPatterns(rt.Match)
		s.add(admission.Route{Name: rt.Name, Class: rt.Class, Priority: rt.Priority, Limits: rt.Limits, Use: rt.Use, Cost: rt.Cost, Allow: rt.Allow}, rt)
		if len(rt.Match) == 0 && !rt.Preflight {
			s.needs = append(s.needs, fmt.Sprintf("Guard.Route(%q), since that route has no match", rt.Name))
		}
	}
	return s
}

func udpSection(c udpguard.Config) *section {
	s := &section{name: "udp", policy: c.Policy, routeWord: "operation", fallback: "all datagrams", settings: plain(c)}
	for _, op := range c.Operations {
		s.fallback = ""
		s.add(admission.Route{Name: op.Name, Class: op.Class, Priority: op.Priority, Limits: op.Limits, Use: op.Use, Cost: op.Cost, Allow: op.Allow}, op)
	}
	if len(c.Operations) > 1 && len(c.Operations[0].Match) == 0 {
		s.needs = append(s.needs, "udpguard.WithOperation, since the operations have no match")
	}
	if slices.ContainsFunc(s.limits(), func(l placed) bool { return l.Concurrency != 0 || l.Charge == admission.ChargeFailure }) {
		s.needs = append(s.needs, "Serve rather than Wrap, for concurrency caps and failure budgets")
	}
	if slices.ContainsFunc(s.limits(), waits) || slices.ContainsFunc(s.policy.Routes, hasPriority) {
		s.needs = append(s.needs, "Serve rather than Wrap, for waits and priorities")
	}
	return s
}

func tcpSection(c tcpguard.Config) *section {
	return &section{name: "tcp", policy: c.Policy, fallback: "all connections", settings: plain(c), proxyFiles: c.TrustedProxyFiles}
}

// addPatterns adds the patterns of the route that is added next.
func (s *section) addPatterns(match []string) {
	for _, text := range match {
		s.patterns = append(s.patterns, parsePattern(text, len(s.policy.Routes)))
	}
}

// add adds a route, with those settings of the guard's own struct for it that
// say something new.
func (s *section) add(rt admission.Route, own any) {
	if s.isSet == nil {
		s.isSet = map[policyfile.Setting]bool{}
		for _, d := range s.settings {
			s.isSet[d] = true
		}
	}
	s.policy.Routes = append(s.policy.Routes, rt)
	s.details = append(s.details, slices.DeleteFunc(plain(own), func(d policyfile.Setting) bool {
		return s.isSet[d] || slices.Contains([]string{"class: normal", "priority: normal", "cost: 1", "from: anybody"}, d.Path+": "+d.Text)
	}))
}

// plain returns the settings of a struct that the tables of limits do not show.
func plain(v any) []policyfile.Setting {
	return slices.DeleteFunc(policyfile.Flatten(v), func(s policyfile.Setting) bool {
		key, _, _ := strings.Cut(s.Path, "[")
		return slices.Contains([]string{"name", "limits", "use", "routes", "operations"}, key) || strings.HasSuffix(key, "_files")
	})
}

func (s *section) findSources(doc *policyfile.Document) {
	s.sources, s.owners = map[string]source{}, map[string]string{}
	find := func(holder string, resolved []admission.Limit) { // those that are written come first
		for i, l := range resolved {
			at := fmt.Sprintf("%s.limits[%d]", holder, i)
			if name, ok := doc.Written(at + ".name"); ok {
				s.sources[l.Name] = source{at, name}
			}
		}
	}
	find(s.name, s.policy.Limits)
	for i, rt := range s.policy.Routes {
		find(s.routeAt(i), rt.Limits)
		for _, l := range rt.Limits {
			s.owners[l.Name] = rt.Name
		}
	}
	s.byName = map[string]placed{}
	for _, l := range s.limits() {
		s.byName[l.Name] = l
	}
}

// A placed limit knows its source, and the mode that it runs in.
type placed struct {
	admission.Limit
	source
}

func (s *section) place(limits []admission.Limit) []placed {
	all := make([]placed, len(limits))
	for i, l := range limits {
		l.Mode = cmp.Or(l.Mode, s.policy.Mode)
		from := s.sources[l.Name]
		if l.For == admission.VerifiedPeers {
			from = cmp.Or(from, s.sources[strings.TrimSuffix(l.Name, ".verified")])
		}
		all[i] = placed{l, cmp.Or(from, source{name: l.Name})}
	}
	return all
}

func (s *section) routeAt(i int) string { return fmt.Sprintf("%s.%ss[%d]", s.name, s.routeWord, i) }

func (s *section) guardWide() []placed { return s.place(s.policy.Limits) }

// limits returns every limit that the section defines.
func (s *section) limits() []placed {
	all := s.guardWide()
	for _, rt := range s.policy.Routes {
		all = append(all, s.place(rt.Limits)...)
	}
	return all
}

// chosen returns the limits that a route defines or uses.
func (s *section) chosen(route int) []placed {
	rt := s.policy.Routes[route]
	limits := s.place(rt.Limits)
	for _, name := range rt.Use {
		limits = append(limits, s.byName[name])
	}
	return limits
}

// effective returns the limits that a route's requests meet.
func (s *section) effective(route int) (limits []placed) {
	if s.policy.Routes[route].Class != admission.Isolated {
		limits = s.guardWide()
	}
	chosen, isAuto := s.chosen(route), func(l placed) bool { return l.Concurrency == budget.Auto }
	if slices.ContainsFunc(chosen, isAuto) {
		limits = slices.DeleteFunc(limits, isAuto)
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(append(limits, chosen...), func(l placed) bool {
		repeated := seen[l.Name]
		seen[l.Name] = true
		return repeated
	})
}

// findNeeds lists what no file can supply, and so no check can confirm.
func (s *section) findNeeds() {
	listed := map[string]bool{}
	need := func(what string) {
		if !listed[what] {
			listed[what], s.needs = true, append(s.needs, what)
		}
	}
	if c := s.policy.Countries; len(c.Allow)+len(c.Deny) > 0 || c.Private == admission.Deny || c.Unknown == admission.Deny {
		need("admission.WithGeo, for the country rules")
	}
	if s.policy.Unrecognised == admission.Deny {
		need("admission.WithSniffer, for unrecognised: deny")
	}
	for _, l := range s.limits() {
		if l.Scope == admission.Shared {
			need("admission.WithStore, for the limits with scope: shared")
		}
		for _, name := range gateset.Identities(l.By, l.ShareBy) {
			if !slices.Contains(s.identities, name) {
				need(fmt.Sprintf("an identity named %q, or its limits do nothing", name))
			}
		}
		if l.Unit != "" && l.Unit != "bytes" {
			need(fmt.Sprintf("Spend or Settle for the unit %q, or its limits do nothing", l.Unit))
		}
	}
}
