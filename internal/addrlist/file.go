package addrlist

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/wholefile"
)

// maxErrors is how many bad entries are reported before a list or a file is given up.
const maxErrors = 10

// A File is what a list file holds.
type File struct {
	Set *Set

	// Parts are the places in a JSON document that the entries came from.
	Parts []Part
}

// A Part is a place in a JSON document, such as "prefixes.ip_prefix", with the
// number of its entries.
type Part struct {
	Path       string
	IPv4, IPv6 int
}

// ReadFile reads the list file with a name that [ParseName] takes. Its error
// has one fault for each bad line, up to ten.
func ReadFile(name string) (File, error) {
	n := ParseName(name)
	if err := n.check(); err != nil {
		return File{}, err
	}
	var file File
	err := wholefile.Stream(n.Path, maxFileMiB, func(r io.Reader) error {
		var faults fault.List
		file, faults = readFile(n, r, maxEntries)
		return faults.Err()
	})
	if errors.Is(err, fs.ErrNotExist) && strings.Contains(filepath.Base(n.Path), "#") {
		err = fmt.Errorf("%w; the options after a path are #select=KEY, #select=KEY:VALUE and #may_be_empty", err)
	}
	return file, err
}

// A reader reads one list file.
type reader struct {
	*scanner
	name   Name
	list   builder
	seen   int // entries, selected or not
	faults fault.List

	table table
	json  survey
}

// readFile decides the format line by line, so that joined downloads load: a line
// starts either a JSON value, which may run on, or is a row with an entry first.
func readFile(name Name, from io.Reader, limit int) (File, fault.List) {
	r := &reader{scanner: newScanner(from), name: name, list: builder{limit: limit}}
	for more := true; more && len(r.faults) < maxErrors && r.seen <= limit && r.skipBlanks(); {
		switch rest := r.rest(); {
		case rest[0] == '<':
			more = r.check(r.line(0), errors.New("this is HTML or XML, not a list; check the download's address and status"))
		case startsJSON(rest):
			more = r.readJSON() // after an error, there is no telling where the next value starts
		default:
			line := r.line(0)
			row, err := r.cutRow()
			more = r.check(line, err) // likewise
			r.check(line, r.readRow(row))
		}
	}
	if r.err != nil && !errors.Is(r.err, io.EOF) {
		return File{}, fault.List{{Problem: name.Path + ": " + r.err.Error()}}
	}
	var parts []Part
	if r.faults == nil {
		r.endTable()
		parts = r.endJSON()
	}
	switch {
	case r.faults != nil:
	case r.list.added > 0 || name.mayBeEmpty:
		set := r.list.set()
		if len(name.selectors) == 0 {
			set.rented = r.json.rented
		}
		return File{set, parts}, nil
	case r.seen > 0 && len(name.selectors) > 0:
		r.faults.Addf("", "%s: #select matches none of its %d entries; check the key and the value%s", name.Path, r.seen, r.json.hint())
	default:
		r.faults.Addf("", "%s: no entries, as after a failed download; if it can have none, add #may_be_empty to its name in the policy", name.Path)
	}
	return File{}, r.faults
}

// check records err, if there is one, and reports whether all is well.
func (r *reader) check(line int, err error) bool {
	if err != nil {
		r.faults.Addf("", "%s:%d: %v", r.name.Path, line, err)
	}
	return err == nil
}

// count notes one more entry.
func (r *reader) count() error {
	r.seen++
	if r.seen > r.list.limit {
		return r.list.errFull()
	}
	return nil
}
