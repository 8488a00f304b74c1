package config

import (
	"fmt"
	"strings"

	"github.com/weir/weir/admission"
)

const (
	// These bound the work for the routes, each of which lists all the limits that it meets.
	maxLimitsInList, maxLimitsTimesRoutes = 1000, 500_000

	// maxOpenPatterns bounds the search for conflicts, which compares such patterns in pairs.
	maxOpenPatterns = 4000
)

// refuseOversize reports what would take the guards more than linear time to
// check, and returns whether there is any.
func (d *draft) refuseOversize() (over bool) {
	limits := func(at string, limits []admission.Limit) {
		if len(limits) > maxLimitsInList {
			over = true
			d.doc.Report(at+".limits", fmt.Sprintf("%d limits are over the limit of %d in one list; put each on the route that needs it, or use plans", len(limits), maxLimitsInList))
		}
	}
	routes := map[string]int{"http": len(d.HTTP.Routes), "udp": len(d.UDP.Operations), "grpc": len(d.GRPC.Routes)}
	for _, s := range d.sections(Watched{}) {
		limits(s.name, s.policy.Limits)
		if !over && len(s.policy.Limits)*routes[s.name] > maxLimitsTimesRoutes {
			over = true
			d.doc.Report(s.name+".limits", fmt.Sprintf("%d limits on each of %d routes are over the limit of %d in all; put each on the route that needs it, or use plans",
				len(s.policy.Limits), routes[s.name], maxLimitsTimesRoutes))
		}
	}
	for i, op := range d.UDP.Operations {
		limits(fmt.Sprintf("udp.operations[%d]", i), op.Limits)
	}
	for i, rt := range d.GRPC.Routes {
		limits(fmt.Sprintf("grpc.routes[%d]", i), rt.Limits)
	}
	open := 0
	for i, rt := range d.HTTP.Routes {
		limits(fmt.Sprintf("http.routes[%d]", i), rt.Limits)
		for _, pattern := range rt.Match {
			if !isOnePath(pattern) {
				open++
			}
		}
	}
	if open > maxOpenPatterns {
		d.doc.Report("http.routes", fmt.Sprintf("%d patterns have a host, a wildcard or a final /, which is over the limit of %d; cover several with one {wildcard}", open, maxOpenPatterns))
	}
	return over || open > maxOpenPatterns
}

// isOnePath reports whether a pattern names one path, on any host.
func isOnePath(pattern string) bool {
	target := pattern[strings.LastIndexAny(pattern, " \t")+1:]
	return strings.HasPrefix(target, "/") && !strings.HasSuffix(target, "/") && !strings.Contains(target, "{")
}
