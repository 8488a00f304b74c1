package config

import (
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/grpcpolicy"
	"github.com/weir/weir/internal/policyfile"
	"github.com/weir/weir/internal/wholefile"
	"github.com/weir/weir/tcpguard"
	"github.com/weir/weir/udpguard"
	"github.com/weir/weir/udpguard/dnslimit"
)

// version is the newest version of the file format that this release reads.
const version = 1

// A File is what a policy file says. Defaults are not spelled out, so a section
// that the file leaves out is the zero Config, which enforces the defaults.
type File struct {
	// Version is the version of the file's format. A Go literal needs none.
	Version int `yaml:"version"`

	// StateFile is for [admission.OpenState]: a path, "none" or empty. A relative path
	// in a file starts at that file's directory, and comes back absolute.
	StateFile string `yaml:"state_file"`

	HTTP httpguard.Config `yaml:"http"`
	UDP  udpguard.Config  `yaml:"udp"`
	TCP  tcpguard.Config  `yaml:"tcp"`

	// GRPC is a grpcguard.Config, under a name that links no gRPC.
	GRPC grpcpolicy.Config `yaml:"grpc"`

	// DNS is for a limiter of responses on top of the UDP guard.
	DNS dnslimit.Config `yaml:"dns"`
}

// Load reads and checks a policy file of at most 1 MiB, in YAML or JSON, and the
// list files that it names. Their paths are relative to the policy file, and
// come back absolute. The error has a line for each fault: FILE:LINE: SETTING: PROBLEM.
func Load(path string) (File, error) { return Overrides{}.Load(path) }

// Parse is [Load] for a file that has been read already, as by go:embed. name
// appears in errors, and list files are relative to its directory.
func Parse(name string, data []byte) (File, error) { return Overrides{}.parse(name, data, nil) }

// Load is [Load], with the overrides applied before the file is checked.
func (o Overrides) Load(path string) (File, error) { return o.LoadPrepared(path, nil) }

// LoadPrepared is Load for a program that changes its policy in [Watched.Prepare].
// prepare, unless it is nil, sees the file before it is checked.
func (o Overrides) LoadPrepared(path string, prepare func(*File) error) (File, error) {
	data, err := wholefile.Read(path, policyfile.MaxMiB)
	if err != nil {
		return File{}, err
	}
	return o.parse(path, data, prepare)
}

func (o Overrides) parse(name string, data []byte, prepare func(*File) error) (File, error) {
	d, err := decode(name, data)
	if err != nil {
		return File{}, err
	}
	d.File = o.apply(d.File)
	if prepare != nil {
		d.report("", prepare(&d.File))
	}
	d.shareStateFile()
	d.prepareGuards(Watched{}, d.report)
	if err := d.doc.Err(); err != nil {
		return File{}, err
	}
	return d.File, nil
}

// A draft is a decoded file that may have faults.
type draft struct {
	File
	doc *policyfile.Document
}

// decode fails only if there is no sense in looking for more faults.
func decode(name string, data []byte) (*draft, error) {
	doc, err := policyfile.Parse(name, data)
	if err != nil {
		return nil, err
	}
	text, line := doc.Top("version")
	if n, err := strconv.ParseUint(text, 10, 63); err == nil && n > version {
		problem := fmt.Sprintf("%d is newer than this release of weir, which reads version %d; upgrade weir", n, version)
		return nil, &policyfile.Fault{File: name, Line: line, Setting: "version", Problem: problem}
	}
	dir, err := filepath.Abs(filepath.Dir(name))
	if err != nil {
		return nil, err
	}

	d := &draft{doc: doc}
	doc.Decode(&d.File)
	if doc.Truncated() {
		return nil, doc.Err()
	}
	if _, given := doc.Written("version"); !given {
		doc.Report("version", fmt.Sprintf(`is missing; start the file with "version: %d"`, version))
	} else if d.Version != version {
		doc.Report("version", fmt.Sprintf("%d: want %d", d.Version, version))
	}
	d.refuseEmptyStatuses("http", d.HTTP.FailureStatuses)
	for i, rt := range d.HTTP.Routes {
		at := fmt.Sprintf("http.routes[%d]", i)
		d.refuseEmptyStatuses(at, rt.FailureStatuses)
		d.refuseUncachedProbe(at, rt)
	}
	for _, s := range d.sections(Watched{}) {
		if s.policy.Limits != nil && len(s.policy.Limits) == 0 && !s.policy.NoDefaults {
			doc.Report(s.name+".limits", "[] could mean the default limits or none; remove it for the defaults, or add no_defaults: true")
		}
	}
	for _, at := range []string{"tcp.end_denied", "udp.sessions.end_denied"} {
		text, _ := doc.Written(at)
		if on, err := policyfile.ParseBool(text); err == nil && !on {
			doc.Report(at, "false: write keep_denied: true in its place")
		}
	}
	if d.refuseOversize() {
		return nil, doc.Err()
	}
	d.anchorLists(dir)
	d.anchorStateFile(dir)
	return d, nil
}

func (d *draft) refuseEmptyStatuses(at string, statuses []httpguard.Status) {
	if statuses != nil && len(statuses) == 0 {
		d.doc.Report(at+".failure_statuses", "[] could mean the default statuses or none; list some, or remove it for the defaults")
	}
}

// refuseUncachedProbe reports a "cache_status: false" that a health route would override.
func (d *draft) refuseUncachedProbe(at string, rt httpguard.Route) {
	_, written := d.doc.Written(at + ".cache_status")
	namedHealth := rt.Name == string(httpguard.Health) && rt.Class == admission.Isolated
	if written && !rt.CacheStatus && (rt.Preset == httpguard.Health || namedHealth) {
		d.doc.Report(at+".cache_status", "false has no effect on a health route; remove it, or to refuse its probes give the route another name and no preset")
	}
}

// report adds the faults that a section's guard has found.
func (d *draft) report(section string, err error) {
	var faults fault.List
	faults.Add(section, err)
	for _, f := range faults {
		d.doc.Report(f.Setting, f.Problem)
	}
}
