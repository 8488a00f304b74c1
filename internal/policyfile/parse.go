package policyfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/textfile"
)

// MaxMiB is the size of the largest file.
const MaxMiB = 1

const (
	maxDepth    = 32
	maxExpanded = 2 * MaxMiB << 20 // no file without aliases comes to this
)

// Parse reads the syntax of a file, which is JSON if its name or its content
// says so and otherwise YAML. A fault here hides any others.
func Parse(name string, data []byte) (*Document, error) {
	d, fault := parse(name, data)
	if fault != nil {
		fault.File = name
		return nil, fault
	}
	return d, nil
}

func parse(name string, data []byte) (*Document, *Fault) {
	if len(data) > MaxMiB<<20 {
		return nil, &Fault{Problem: fmt.Sprintf("%d bytes is over the limit of %d MiB; move long lists into list files", len(data), MaxMiB)}
	}
	// Bytes that are not UTF-8 become U+FFFD, which is harmless in a comment and
	// a fault in a value.
	text := strings.TrimLeft(strings.ToValidUTF8(textfile.Decode(data), "\ufffd"), "\ufeff")
	if i := strings.IndexByte(text, 0); i >= 0 {
		return nil, &Fault{Line: lineAt(text, i), Problem: "this is binary, damaged or in UTF-16 with no byte order mark; save the policy as UTF-8 text"}
	}
	lines := strings.Split(text, "\n")
	if slip := findSlip(lines); slip != nil {
		return nil, slip
	}
	parseTree := parseYAML
	if strings.EqualFold(filepath.Ext(name), ".json") || json.Valid([]byte(text)) {
		parseTree = parseJSON
	}
	root, fault := parseTree(text)
	switch {
	case fault != nil:
		return nil, fault
	case root == nil:
		return nil, &Fault{Problem: `the file is empty; a policy starts with "version: 1"`}
	case root.Kind != yaml.MappingNode:
		return nil, &Fault{Line: root.Line, Problem: describe(root) + `: want settings, starting with "version: 1"`}
	}
	if fault := new(expansion).measure(root, 1); fault != nil {
		return nil, fault
	}
	return &Document{name: name, root: root, lines: lines, written: map[string]place{}}, nil
}

func lineAt(text string, offset int) int { return 1 + strings.Count(text[:offset], "\n") }

func parseYAML(text string) (*yaml.Node, *Fault) {
	roots, err := documents(text)
	switch {
	case err != nil:
		return nil, syntaxFault(text, err)
	case len(roots) > 1:
		return nil, &Fault{Line: roots[1].Line, Problem: `a second document starts here; a file holds one policy, so remove the "---" above`}
	case len(roots) == 0:
		return nil, nil
	}
	return roots[0], nil
}

// documents returns the first two documents that are not empty.
func documents(text string) (roots []*yaml.Node, err error) {
	for stream := yaml.NewDecoder(strings.NewReader(text)); len(roots) < 2; {
		var doc yaml.Node
		if err := stream.Decode(&doc); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if len(doc.Content) > 0 && !isNull(doc.Content[0]) {
			roots = append(roots, doc.Content[0])
		}
	}
	return roots, nil
}

var libraryPrefix = regexp.MustCompile(`^(?:yaml: )?(?:line (\d+): )?`)

// syntaxFault gives an error of the YAML library its line.
func syntaxFault(text string, err error) *Fault {
	prefix := libraryPrefix.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(prefix[1])
	// The library names the start of the enclosing block, or no line at all. The
	// shortest beginning of the file that fails alike ends at the faulty line.
	// A large file would take too long to parse that often.
	if len(text) <= 128<<10 {
		lines := strings.SplitAfter(text, "\n")
		line = 1 + sort.Search(len(lines)-1, func(i int) bool {
			_, e := documents(strings.Join(lines[:i+1], ""))
			return e != nil && e.Error() == err.Error()
		})
	}
	problem := strings.TrimPrefix(err.Error(), prefix[0])
	return &Fault{Line: line, Problem: fmt.Sprintf("not valid YAML: %.120s; indent with spaces, and put quotes around a value that holds : # { [ or starts with *", problem)}
}

// An expansion walks a tree as if its aliases were written out. It stops at the
// limits, so that its work and the decoder's are bounded.
type expansion struct{ size int }

func (e *expansion) measure(n *yaml.Node, depth int) *Fault {
	if depth > maxDepth {
		return &Fault{Line: n.Line, Problem: fmt.Sprintf("nested more than %d levels deep, which no policy is; check the brackets and the aliases", maxDepth)}
	}
	e.size += 1 + len(target(n).Value)
	if e.size > maxExpanded {
		return &Fault{Line: n.Line, Problem: fmt.Sprintf("the aliases expand to more than %d MiB; use fewer, or move long lists into list files", maxExpanded>>20)}
	}
	for _, part := range target(n).Content {
		if fault := e.measure(part, depth+1); fault != nil {
			if n.Alias != nil {
				fault.Line = n.Line
			}
			return fault
		}
	}
	return nil
}
