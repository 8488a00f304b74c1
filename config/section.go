package config

import "github.com/weir/weir/admission"

// sections pairs each part of f with its guard in w, which may be nil. A guard
// needs a field in File, a field in Watched and a row here.
func (f *File) sections(w Watched) []section {
	return []section{
		newSection("http", &f.HTTP, &f.HTTP.Policy, w.HTTP),
		newSection("udp", &f.UDP, &f.UDP.Policy, w.UDP),
		newSection("tcp", &f.TCP, &f.TCP.Policy, w.TCP),
		newSection("grpc", &f.GRPC, &f.GRPC.Policy, w.grpc()),
	}
}

// A section is one guard's part of a File.
type section struct {
	name   string
	policy *admission.Policy
	gate   *admission.Gate // nil without a guard

	// prepare readies the guard for the section. Without a guard it still finds
	// the section's faults, or the next start would fail on them.
	prepare func() (commit func(), err error)
}

// A guard is a pointer to a Guard whose Config is C.
type guard[C any] interface {
	comparable
	Prepare(C) (commit func(), err error)
	Gate() *admission.Gate
}

func newSection[C interface{ Resolve() (C, error) }, G guard[C]](name string, c *C, policy *admission.Policy, g G) section {
	var none G
	if g != none {
		return section{name, policy, g.Gate(), func() (func(), error) { return g.Prepare(*c) }}
	}
	return section{name, policy, nil, func() (func(), error) {
		_, err := (*c).Resolve()
		return func() {}, err
	}}
}

// prepareGuards readies each guard in w for its part of f, and gives all faults to report.
func (f *File) prepareGuards(w Watched, report func(section string, err error)) (commits []func()) {
	for _, s := range f.sections(w) {
		commit, err := s.prepare()
		commits = append(commits, commit)
		report(s.name, err)
	}
	commit, err := f.prepareDNS(w.DNS)
	report("", err)
	return append(commits, commit)
}

// gates returns the gates of the guards that are set.
func (w Watched) gates() (gates []*admission.Gate) {
	for _, s := range new(File).sections(w) {
		if s.gate != nil {
			gates = append(gates, s.gate)
		}
	}
	return gates
}
