package release

import (
	"go/types"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	manualPage  = regexp.MustCompile(`^(README|docs/.*)\.md$`)
	exampleFile = regexp.MustCompile(`example\w*_test\.go$`)
	exampleFunc = regexp.MustCompile(`(?ms)^func Example.*?^}`)

	markdownCode = regexp.MustCompile("(?s)```.*?```|`[^`]+`")
	capitalised  = regexp.MustCompile(`\b([A-Z]\w*)`)
	selected     = regexp.MustCompile(`\.([A-Z]\w*)`)

	// A program relies on these without naming them: fmt, errors, the encoders and the
	// users of a socket call them through an interface.
	calledThroughInterface = regexp.MustCompile(
		`^(Error|Unwrap|Is|String|Format|LogValue|(Marshal|Unmarshal)\w+|ServeHTTP|Accept|Close|\w*Addr|(Read|Write|SetRead|SetWrite)\w*|SetDeadline|SyscallConn)$`)
)

// namesInDocs returns the exported names in the manual's code, and those that the examples use.
func namesInDocs(t *testing.T) map[string]bool {
	names, files := map[string]bool{}, os.DirFS(root)
	err := fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && path != "." && strings.HasPrefix(path, ".") {
			return fs.SkipDir
		}
		if !manualPage.MatchString(path) && !strings.HasSuffix(path, ".go") {
			return nil
		}
		text, err := fs.ReadFile(files, path)
		code, name := string(text), selected
		isProgram := strings.HasPrefix(path, "examples/") && !strings.HasSuffix(path, "_test.go")
		switch {
		case manualPage.MatchString(path):
			code, name = strings.Join(markdownCode.FindAllString(code, -1), " "), capitalised
		case !isProgram && !exampleFile.MatchString(path):
			code = strings.Join(exampleFunc.FindAllString(code, -1), " ")
		}
		for _, m := range name.FindAllStringSubmatch(code, -1) {
			names[m[1]] = true
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return names
}

// shownObjects returns the objects that the docs name, and what is needed to use them: the
// types in their signatures and fields, and those types' constants. Names are matched without
// their package or receiver, as the manual often writes them, so it errs towards keeping more.
func shownObjects(public []*types.Package, names map[string]bool) map[types.Object]bool {
	s := showing{public: public, names: names, shown: map[types.Object]bool{}}
	for _, p := range public {
		for _, name := range p.Scope().Names() {
			if names[name] {
				s.object(p.Scope().Lookup(name))
			}
		}
	}
	return s.shown
}

type showing struct {
	public []*types.Package
	names  map[string]bool
	shown  map[types.Object]bool
}

func (s showing) object(o types.Object) {
	if s.shown[o] || !o.Exported() {
		return
	}
	s.shown[o] = true
	if _, isType := o.(*types.TypeName); !isType {
		s.needs(o.Type())
		return
	}
	s.needs(o.Type().Underlying())
	for m := range types.NewMethodSet(types.NewPointer(o.Type())).Methods() {
		if name := m.Obj().Name(); s.names[name] || calledThroughInterface.MatchString(name) {
			s.object(m.Obj())
		}
	}
	scope := o.Pkg().Scope()
	for _, name := range scope.Names() {
		if c, ok := scope.Lookup(name).(*types.Const); ok && types.Identical(c.Type(), o.Type()) {
			s.object(c)
		}
	}
}

func (s showing) needs(t types.Type) {
	switch t := t.(type) {
	case interface{ Obj() *types.TypeName }: // a named type or an alias
		if slices.Contains(s.public, t.Obj().Pkg()) {
			s.object(t.Obj())
		}
	case *types.Map:
		s.needs(t.Key())
		s.needs(t.Elem())
	case interface{ Elem() types.Type }:
		s.needs(t.Elem())
	case *types.Signature:
		s.needs(t.Params())
		s.needs(t.Results())
	case *types.Tuple:
		for v := range t.Variables() {
			s.needs(v.Type())
		}
	case *types.Struct:
		for f := range t.Fields() {
			s.object(f)
		}
	case *types.Interface:
		for m := range t.Methods() {
			s.object(m)
		}
	}
}

func TestTheDocsShowANameAndWhatItNeeds(t *testing.T) {
	lines := map[string]bool{}
	public := publicPackages(t)
	shown := shownObjects(public, map[string]bool{"OpenVersioned": true, "Put": true})
	for _, line := range describe(public, func(o types.Object) bool { return shown[o] }) {
		lines[strings.TrimPrefix(line, "capacity/quota: ")] = true
	}
	for line, want := range map[string]bool{
		"field Ceiling.Tenant int64":                                    true, // through a parameter
		"field Scope.Tenant string json:\"tenant\"":                     true, // through a named method
		`const Storage Resource = "storage_bytes"`:                      true,
		"method (*Ledger) Delete(context.Context, Scope, string) error": false,
		"type Transfer struct":                                          false,
	} {
		if lines[line] != want {
			t.Errorf("%s: shown is %t, in %q", line, lines[line], slices.Sorted(maps.Keys(lines)))
		}
	}
}
