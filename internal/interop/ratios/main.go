// Command ratios summarises the output of go test -bench. For each set of
// sibling benchmarks that has one named "weir", it prints the median of each
// figure over the rounds, and how many times as long each took as weir.
package main

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// A result holds every round of one benchmark.
type result struct {
	name    string
	units   []string
	samples map[string][]float64 // by unit
}

func (r *result) median(unit string) float64 {
	s := slices.Sorted(slices.Values(r.samples[unit]))
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}

var line = regexp.MustCompile(`^Benchmark(\S+?)(?:-\d+)?\s+\d+\s+(.*)$`)

func read(in io.Reader) ([]*result, error) {
	var results []*result
	lines := bufio.NewScanner(in)
	for lines.Scan() {
		if text := lines.Text(); strings.HasPrefix(strings.TrimSpace(text), "--- FAIL") || strings.HasPrefix(text, "FAIL") {
			return nil, fmt.Errorf("a benchmark failed: %s", text)
		}
		match := line.FindStringSubmatch(lines.Text())
		if match == nil {
			continue
		}
		i := slices.IndexFunc(results, func(r *result) bool { return r.name == match[1] })
		if i < 0 {
			i, results = len(results), append(results, &result{name: match[1], samples: map[string][]float64{}})
		}
		for pair := range slices.Chunk(strings.Fields(match[2]), 2) {
			value, err := strconv.ParseFloat(pair[0], 64)
			if err != nil || len(pair) < 2 {
				return nil, fmt.Errorf("cannot read the figures of %q", lines.Text())
			}
			r, unit := results[i], pair[1]
			if r.samples[unit] == nil {
				r.units = append(r.units, unit)
			}
			r.samples[unit] = append(r.samples[unit], value)
		}
	}
	return results, lines.Err()
}

func write(out io.Writer, results []*result) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	group := ""
	for _, r := range results {
		if dir := path.Dir(r.name); dir != group {
			group = dir
			fmt.Fprintf(w, "\n%s\n", group)
		}
		ratio := ""
		i := slices.IndexFunc(results, func(w *result) bool { return w.name == group+"/weir" })
		if i >= 0 && r.samples["ns/op"] != nil && results[i].samples["ns/op"] != nil {
			ratio = fmt.Sprintf("%.2fx", r.median("ns/op")/results[i].median("ns/op"))
		}
		fmt.Fprintf(w, "  %s\t%s", path.Base(r.name), ratio)
		for _, unit := range r.units {
			fmt.Fprintf(w, "\t%s %s", strconv.FormatFloat(r.median(unit), 'g', 7, 64), unit)
		}
		fmt.Fprintln(w)
	}
	return w.Flush()
}

func main() {
	log.SetFlags(0)
	results, err := read(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	if len(results) == 0 {
		log.Fatal("no benchmark results on standard input")
	}
	if err := write(os.Stdout, results); err != nil {
		log.Fatal(err)
	}
}
