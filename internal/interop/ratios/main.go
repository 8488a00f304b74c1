// Command ratios summarises the output of go test -bench. For each set of
// sibling benchmarks that has one named "weir", it prints the median of each
// figure over the rounds, and how many times as long each took as weir.
package main

import (
	"bufio"
	"cmp"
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
	group   string // the parent benchmark, and GOMAXPROCS
	name    string
	units   []string
	samples map[string][]float64 // by unit
}

func (r *result) median(unit string) float64 {
	s := slices.Sorted(slices.Values(r.samples[unit]))
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}

func find(results []*result, group, name string) int {
	return slices.IndexFunc(results, func(r *result) bool { return r.group == group && r.name == name })
}

var line = regexp.MustCompile(`^Benchmark(\S+?)(?:-(\d+))?\s+\d+\s+(.*)$`)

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
		group, name := path.Dir(match[1])+", GOMAXPROCS="+cmp.Or(match[2], "1"), path.Base(match[1])
		i := find(results, group, name)
		if i < 0 {
			i, results = len(results), append(results, &result{group: group, name: name, samples: map[string][]float64{}})
		}
		for pair := range slices.Chunk(strings.Fields(match[3]), 2) {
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
	order := map[string]int{}
	for i, r := range slices.Backward(results) {
		order[r.group] = i
	}
	slices.SortStableFunc(results, func(a, b *result) int { return order[a.group] - order[b.group] })
	group := ""
	for _, r := range results {
		if r.group != group {
			group = r.group
			fmt.Fprintf(w, "\n%s\n", group)
		}
		ratio := ""
		i := find(results, group, "weir")
		if i >= 0 && r.samples["ns/op"] != nil && results[i].samples["ns/op"] != nil {
			ratio = fmt.Sprintf("%.2fx", r.median("ns/op")/results[i].median("ns/op"))
		}
		fmt.Fprintf(w, "  %s\t%s", r.name, ratio)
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
