package config

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/policyfile"
	"github.com/weir/weir/internal/wholefile"
)

// StateFileOf returns the [File.StateFile] of a policy file, and does not check the rest. It
// is for a program that leaves the loading to [Watch], and must open the state first.
func StateFileOf(path string) (string, error) {
	data, err := wholefile.Read(path, policyfile.MaxMiB)
	if err != nil {
		return "", err
	}
	d, err := decode(path, data)
	if err != nil {
		return "", err
	}
	return d.StateFile, nil
}

// anchorStateFile makes a relative state_file start at dir. It refuses the words that
// were hardly meant as the name of a file.
func (d *draft) anchorStateFile(dir string) {
	_, written := d.doc.Written("state_file")
	words := []string{"", "none", "off", "on", "no", "yes", "false", "true"}
	switch path := d.StateFile; {
	case !written || path == admission.NoStateFile:
	case slices.Contains(words, strings.ToLower(strings.TrimSpace(path))):
		d.doc.Report("state_file", fmt.Sprintf("%q: want a path, such as /var/lib/weir/state, or none", path))
		d.StateFile = admission.NoStateFile
	case strings.HasPrefix(path, "~") || strings.Contains(path, "$"):
		d.doc.Report("state_file", fmt.Sprintf("%.64q: ~ and variables are not expanded; write the path out", path))
		d.StateFile = admission.NoStateFile
	case !filepath.IsAbs(path):
		d.StateFile = filepath.Join(dir, path)
	}
}

// shareStateFile tells each section of the file's state_file, since a guard sees only its
// own section.
func (f *File) shareStateFile() {
	for _, s := range f.sections(Watched{}) {
		if f.StateFile != "" {
			s.policy.StateFile = f.StateFile
		}
	}
}
