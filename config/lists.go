package config

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/policyfile"
)

// A listSetting is a setting that names list files.
type listSetting struct {
	at    string // such as "http.deny_files"
	names *[]string
}

// listSettings returns the settings of each section whose keys end in "_files".
func (f *File) listSettings() (all []listSetting) {
	file := reflect.ValueOf(f).Elem()
	for _, section := range policyfile.Fields(file.Type()) {
		if section.Type.Kind() != reflect.Struct {
			continue
		}
		for _, field := range policyfile.Fields(section.Type) {
			names, ok := file.FieldByIndex(slices.Concat(section.Index, field.Index)).Addr().Interface().(*[]string)
			if ok && strings.HasSuffix(field.Key, "_files") {
				all = append(all, listSetting{section.Key + "." + field.Key, names})
			}
		}
	}
	return all
}

// anchorLists makes the relative paths of list files start at dir.
func (f *File) anchorLists(dir string) {
	for _, setting := range f.listSettings() {
		for i, name := range *setting.names {
			if path := addrlist.ParseName(name).Path; strings.TrimSpace(path) != "" && !filepath.IsAbs(path) {
				(*setting.names)[i] = filepath.Join(dir, path) + name[len(path):]
			}
		}
	}
}

// listSets are the contents of list files, by name.
type listSets map[string]*addrlist.Set

// A listLoan is the list files of one reload, read once for all the guards.
type listLoan struct {
	sets  listSets
	stale fault.List // of the files that are bad, and have their last good contents
	bad   fault.List // of those that have none
	ends  []func()
}

// lendLists reads f's list files, and has the guards use the result for f until
// the loan ends. A file that is bad or unclosed keeps what it has in last.
func lendLists(f *File, last listSets, unclosed []string) *listLoan {
	loan, errs := &listLoan{sets: listSets{}}, map[string]error{}
	for _, setting := range f.listSettings() {
		names := slices.Clone(*setting.names) // which nobody else can be loading
		*setting.names = names
		for i, name := range names {
			if _, done := loan.sets[name]; !done {
				loan.sets[name], errs[name] = readList(name, last[name], unclosed)
			}
			set, faults := loan.sets[name], &loan.stale
			if set == nil {
				set, faults = new(addrlist.Set), &loan.bad // the guard can still look for other faults
			}
			faults.Add(fmt.Sprintf("%s[%d]", setting.at, i), errs[name])
			loan.ends = append(loan.ends, addrlist.Lend(&names[i], set))
		}
	}
	return loan
}

// readList returns last itself if the file is bad, or has the same addresses.
func readList(name string, last *addrlist.Set, unclosed []string) (*addrlist.Set, error) {
	if path := addrlist.ParseName(name).Path; slices.Contains(unclosed, path) {
		return last, errUnclosed(path)
	}
	file, err := addrlist.ReadFile(name)
	if err != nil || last != nil && last.Equal(file.Set) {
		return last, err
	}
	return file.Set, nil
}

func (l *listLoan) end() {
	for _, end := range l.ends {
		end()
	}
}
