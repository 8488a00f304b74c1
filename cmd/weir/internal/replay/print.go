package replay

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// Print writes the report for a person to read.
func (r *Report) Print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	r.printTotals(w)
	if r.Requests > 0 {
		r.printFormats(w)
		r.printLimits(w)
		routes := r.rows()
		printRoutes(w, routes)
		routes = slices.DeleteFunc(routes, func(rt Route) bool { return rt.Requests == 0 })
		printPeaks(w, routes)
		printSuggestions(w, routes)
	}
	if len(r.Notes) > 0 {
		fmt.Fprintf(w, "\nNotes\n  - %s\n", strings.Join(r.Notes, "\n  - "))
	}
	return w.Flush()
}

func (r *Report) printTotals(w io.Writer) {
	fmt.Fprintf(w, "Requests:\t%d", r.Requests)
	if r.Requests > 0 {
		fmt.Fprintf(w, ", from %s to %s UTC", r.From.Format(time.DateTime), r.To.Format(time.DateTime))
	}
	fmt.Fprintf(w, "\nRefused:\t%s", share(r.Refused, r.Requests))
	for _, reason := range slices.Sorted(maps.Keys(r.Reasons)) {
		fmt.Fprintf(w, ", %s %d", reason, r.Reasons[reason])
	}
	fmt.Fprintln(w)
	if r.Cached > 0 {
		fmt.Fprintf(w, "Cached:\t%d probes that a limit refused, and a health route answered from its cache\n", r.Cached)
	}
	if r.NotRequests > 0 {
		fmt.Fprintf(w, "Skipped:\t%d of %d lines are not requests that a handler would have seen\n", r.NotRequests, r.Lines)
	}
	if bad := r.FirstUnreadable; bad != nil {
		fmt.Fprintf(w, "Unreadable:\t%d of %d lines; the first is %s:%d: %s\n\t%s\n", r.Unreadable, r.Lines, bad.Log, bad.Line, bad.Problem, bad.Text)
	}
}

func (r *Report) printFormats(w io.Writer) {
	fmt.Fprint(w, "\nFORMAT\tLINES\tCLIENT\tCLIENT HEADER\tTIME\tSTATUS\tDURATION\n")
	for _, f := range r.Formats {
		fmt.Fprintf(w, "%s\t%d", f.Format, f.Lines)
		for _, field := range []string{f.Client, f.Forwarded, f.Time, f.Status, f.Duration} {
			fmt.Fprint(w, "\t", cmp.Or(field, "none"))
		}
		fmt.Fprintln(w)
	}
}

func (r *Report) printLimits(w io.Writer) {
	fmt.Fprint(w, "\nLIMIT\tBY\tREFUSED\n")
	for _, l := range r.Limits {
		refused := share(int64(l.Refused), r.Requests)
		if l.LeftOut {
			refused = "left out"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\n", l.Name, l.By, refused)
	}
}

// rows returns the routes under the names that the tables give them.
func (r *Report) rows() []Route {
	all := r.GuardWide
	all.Name = "(all)"
	if len(r.Routes) == 1 {
		return []Route{all}
	}
	if all.Requests < r.Requests {
		all.Name = "(all but isolated)"
	}
	rows := append(slices.Clone(r.Routes), all)
	for i := range rows {
		rows[i].Name = cmp.Or(rows[i].Name, "(no route)")
	}
	return rows
}

func printRoutes(w io.Writer, routes []Route) {
	fmt.Fprint(w, "\nROUTE\tREQUESTS\tREFUSED\tCLIENTS\tCLIENTS REFUSED\n")
	for _, rt := range routes {
		fmt.Fprintf(w, "%s\t%d\t%s\t%s%d\t%[4]s%[6]s\n", rt.Name, rt.Requests, share(rt.Refused, rt.Requests),
			rt.mark(), rt.Clients, share(rt.ClientsRefused, rt.Clients))
	}
}

func printPeaks(w io.Writer, routes []Route) {
	fmt.Fprint(w, "\nEach client's peak: median / 99% / 99.9% / highest\nROUTE\tIN A SECOND\tIN A MINUTE\tIN AN HOUR\tIN FLIGHT\n")
	for _, rt := range routes {
		fmt.Fprint(w, rt.Name)
		for _, s := range []Spread{rt.PerSecond, rt.PerMinute, rt.PerHour, rt.InFlight} {
			if s == (Spread{}) {
				fmt.Fprint(w, "\t-")
			} else {
				fmt.Fprintf(w, "\t%s%d / %d / %d / %d", rt.mark(), s.Median, s.P99, s.P999, s.Max)
			}
		}
		fmt.Fprintln(w)
	}
}

func printSuggestions(w io.Writer, routes []Route) {
	fmt.Fprint(w, "\nLimits by address, each of which would have spared 99.9% of clients\nROUTE\tBUCKET\tWINDOW\tCAP\n")
	for _, rt := range routes {
		s, bucket, slots := rt.Suggested, "-", "-"
		if s.Burst > 0 {
			bucket = fmt.Sprintf("rate: %v, burst: %d", s.Rate, s.Burst)
		}
		if s.Concurrency > 0 {
			slots = fmt.Sprintf("concurrency: %d", s.Concurrency)
		}
		fmt.Fprintf(w, "%s\t%s\twindow: %v\t%s\n", rt.Name, bucket, s.Window, slots)
	}
}

func (rt Route) mark() string {
	if rt.Sampled {
		return "~"
	}
	return ""
}

func share(part, whole int64) string {
	if part == 0 {
		return "0"
	}
	return fmt.Sprintf("%d (%.2f%%)", part, 100*float64(part)/float64(whole))
}
