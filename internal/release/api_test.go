package release

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
)

var record = flag.Bool("record", false, "add what the docs now show to api.txt, for a release")

// Each line of api.txt is something that a release's docs showed. Whatever else is
// exported may come and go. A line is removed by hand, where users gain by the break,
// and the upgrade step goes in CHANGELOG.md.
func TestWhatTheReleasedDocsShowStillHolds(t *testing.T) {
	text, err := os.ReadFile("api.txt")
	if err != nil {
		t.Fatal(err)
	}
	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	public := publicPackages(t)
	outside := slices.Concat(commandAPI(t), overridesAPI(t), adminAPI(t))
	current := append(describe(public, types.Object.Exported), outside...)
	for _, line := range recorded {
		if !slices.Contains(current, line) {
			t.Errorf("a program that follows the released docs would break; this is gone: %s", line)
		}
	}
	if !*record || t.Failed() {
		return
	}
	shown := shownObjects(public, namesInDocs(t))
	lines := slices.Concat(recorded, outside, describe(public, func(o types.Object) bool { return shown[o] }))
	slices.Sort(lines)
	if err := os.WriteFile("api.txt", []byte(strings.Join(slices.Compact(lines), "\n")+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
}

// publicPackages returns the packages that a user can import.
func publicPackages(t *testing.T) (public []*types.Package) {
	exports := map[string]string{}
	for _, p := range packages() {
		exports[p.ImportPath] = p.Export
	}
	load := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for _, p := range packages() {
		name, ours := strings.CutPrefix(p.ImportPath, module)
		if !ours || p.Name == "main" || strings.Contains(name, "internal/") {
			continue
		}
		loaded, err := load.Import(p.ImportPath)
		if err != nil {
			t.Fatal(err)
		}
		public = append(public, loaded)
	}
	return public
}

// describe returns the lines for the package-level names and the methods that are wanted.
func describe(public []*types.Package, wanted func(types.Object) bool) (lines []string) {
	for _, p := range public {
		d := describer{pkg: p, wanted: wanted}
		for _, name := range p.Scope().Names() {
			if o := p.Scope().Lookup(name); o.Exported() && wanted(o) {
				d.object(o)
			}
		}
		lines = append(lines, d.lines...)
	}
	return lines
}

type describer struct {
	pkg    *types.Package
	wanted func(types.Object) bool
	lines  []string
}

func (d *describer) add(format string, args ...any) {
	d.lines = append(d.lines, strings.TrimPrefix(d.pkg.Path(), module)+": "+strings.TrimSpace(fmt.Sprintf(format, args...)))
}

// text leaves out the names of parameters, which a caller cannot depend on.
func (d *describer) text(t types.Type) string {
	if sig, ok := t.(*types.Signature); ok {
		unnamed := func(tuple *types.Tuple) *types.Tuple {
			var vars []*types.Var
			for v := range tuple.Variables() {
				vars = append(vars, types.NewParam(0, nil, "", v.Type()))
			}
			return types.NewTuple(vars...)
		}
		t = types.NewSignatureType(nil, nil, nil, unnamed(sig.Params()), unnamed(sig.Results()), sig.Variadic())
	}
	return types.TypeString(t, func(p *types.Package) string {
		if p == d.pkg {
			return ""
		}
		return p.Name()
	})
}

func (d *describer) object(o types.Object) {
	switch o := o.(type) {
	case *types.Const:
		d.add("const %s %s = %s", o.Name(), d.text(o.Type()), o.Val().ExactString())
	case *types.Var:
		d.add("var %s %s", o.Name(), d.text(o.Type()))
	case *types.Func:
		d.add("func %s%s", o.Name(), d.text(o.Type())[len("func"):])
	case *types.TypeName:
		d.named(o.Name(), o.Type())
	}
}

func (d *describer) named(name string, t types.Type) {
	s, isStruct := t.Underlying().(*types.Struct)
	if !isStruct {
		// An interface is one line, because adding a method breaks its implementers.
		d.add("type %s %s", name, d.text(t.Underlying()))
	} else {
		d.add("type %s struct", name)
		exported := false
		for i := range s.NumFields() {
			if f := s.Field(i); f.Exported() {
				exported = true
				d.add("field %s.%s %s %s", name, f.Name(), d.text(f.Type()), s.Tag(i))
			}
		}
		if types.Comparable(t) && (exported || types.NewMethodSet(t).Len() > 0) {
			d.add("type %s is comparable", name)
		}
	}
	for m := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		receiver := "*" + name
		if types.NewMethodSet(t).Lookup(m.Obj().Pkg(), m.Obj().Name()) != nil {
			receiver = name
		}
		if d.wanted(m.Obj()) {
			d.add("method (%s) %s%s", receiver, m.Obj().Name(), d.text(m.Type())[len("func"):])
		}
	}
}
