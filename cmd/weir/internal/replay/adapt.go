package replay

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
)

// adapt returns a resolved Config that runs without the program's code and
// enforces all that it shadows, with a note on each difference.
func adapt(setup Setup) (c httpguard.Config, notes []string, err error) {
	c, err = setup.Config.Resolve()
	if err != nil {
		return c, nil, err
	}
	c.StateFile = admission.NoStateFile // a replay starts afresh, and leaves the real one alone
	var shadowed, shared, byIdentity, byUnit, withPlans, unmatched, byHost []string
	waits := waitRemover{identities: c.Identities}
	if c.Mode == admission.Shadow {
		shadowed = []string{"the policy"}
	}
	adaptLimits := func(limits []admission.Limit) []admission.Limit {
		limits = slices.Clone(limits)
		for i, l := range limits {
			if l.Mode == admission.Shadow && c.Mode != admission.Shadow {
				shadowed = append(shadowed, l.Name)
			}
			switch {
			case needsProgram(l, c.Identities):
				byIdentity = append(byIdentity, l.Name)
			case l.Unit != "":
				byUnit = append(byUnit, l.Name)
			default:
				if len(l.Plans) > 0 {
					withPlans = append(withPlans, l.Name)
				}
				if l.Scope == admission.Shared {
					shared = append(shared, l.Name)
				}
			}
			limits[i] = waits.remove(l)
			limits[i].Mode, limits[i].Scope, limits[i].Outage = admission.Enforce, admission.Local, ""
		}
		return limits
	}
	c.Limits, c.NoDefaults = adaptLimits(c.Limits), true // the defaults are among them already
	for i, r := range c.Routes {
		c.Routes[i].Limits = adaptLimits(r.Limits)
		if len(r.Match) == 0 && !r.Preflight {
			unmatched = append(unmatched, r.Name)
		}
		if slices.ContainsFunc(r.Match, namesHost) {
			byHost = append(byHost, r.Name)
		}
	}
	c.Mode = admission.Enforce

	note := func(format string, names []string) {
		if len(names) > 0 {
			notes = append(notes, fmt.Sprintf(format, strings.Join(names, ", ")))
		}
	}
	note("Enforced here, though in shadow mode: %s.", shadowed)
	note("Left out, since only the program knows identities: %s.", byIdentity)
	note("Left out, since they count something other than requests: %s.", byUnit)
	note("Only the program knows who is on which plan, so everybody had the default terms: %s.", withPlans)
	note("Left out, since a log cannot show how the server would have answered under another load: the auto cap of %s.", waits.autoCaps)
	note("Left out, since a log cannot show who would have got a slot in time: the cap, with its wait, of %s.", waits.caps)
	note("A wait for tokens ran as a deeper burst, so nobody was delayed, put first or refused for others' filling the line: %s.", waits.buckets)
	note("Windows ran without their wait, so they refuse some requests that would have waited for the next one: %s.", waits.windows)
	note("Shared limits ran without their store, as one budget over all the logs: %s.", shared)
	note("Left out, since the program binds these routes and they have no match: %s.", unmatched)
	note("Patterns that name a host match only the lines that log one: %s.", byHost)
	if rules := c.Countries; setup.Geo == nil {
		if len(rules.Allow)+len(rules.Deny) > 0 || rules.Private == admission.Deny || rules.Unknown == admission.Deny {
			notes = append(notes, "Left out: the country rules. Give a database with --geo FILE.")
		}
		c.Countries = admission.Countries{}
	}
	return c, notes, nil
}

func namesHost(pattern string) bool {
	before, _, _ := strings.Cut(pattern, "/")
	return before != "" && strings.TrimRight(before, " \t") == before
}

// caveats says what the logs themselves could not show.
func (p *player) caveats(limits []admission.Limit) (notes []string) {
	r, seen, header := &p.report, p.seen, p.proxies.Header()
	note := func(applies bool, format string, args ...any) {
		if applies {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	note(r.TooLate > 0, "Left out: %d lines that came far out of order. Give each log as an argument of its own, rather than joined.", r.TooLate)
	note(r.Moved > 0, "%d lines were too far from their place to be put in order, and were replayed late.", r.Moved)
	var budgets []string
	for _, l := range limits {
		if l.Charge == admission.ChargeFailure {
			budgets = append(budgets, l.Name)
		}
	}
	switch noStatus := seen.noStatus > 0 && seen.noStatus == r.Requests; {
	case noStatus && len(budgets) > 0:
		note(true, "Left out, since no status was found: %s. Name its field with --field status=FIELD.", strings.Join(budgets, ", "))
	case noStatus:
		note(true, "No status was found. Name its field with --field status=FIELD.")
	default:
		note(seen.noStatus > 0 && len(budgets) > 0, "%d requests have no status, and counted as successes for: %s.", seen.noStatus, strings.Join(budgets, ", "))
	}
	note(seen.proxyAsClient > 0, "%d requests came from a trusted proxy with no usable %s, so the proxy was taken for the client. "+
		"Log that header, or name its field with --field forwarded=FIELD.", seen.proxyAsClient, header)
	note(seen.headerIgnored > r.Requests/2, "Most requests have %s from a peer that is not trusted, so it was ignored. If those peers are proxies, list them in trusted_proxies.", header)
	note(seen.coarse > r.Requests/2, "The log's times are whole seconds, so the requests of one second arrive at once, and a burst below the rate refuses too many.")
	note(seen.untimed > 0 && seen.untimed == r.Requests, "Left out: concurrency caps, which need durations and times finer than a second.")
	note(seen.untimed > 0 && seen.untimed < r.Requests, "%d requests have no duration or no time finer than a second, and held no slot of a concurrency cap.", seen.untimed)
	note(seen.cutShort > 0, "%d requests were ended early, to keep at most %d in flight.", seen.cutShort, maxInFlight)
	note(seen.private > r.Requests/2 && seen.headerIgnored+seen.proxyAsClient <= r.Requests/2, "Most requests come from private or local addresses. If those are proxies, list them in trusted_proxies and log %s.", header)
	note(r.Requests > 0 && len(p.guardWide.clients.sample) < 1000 && !p.census.sampled(), "With fewer than 1,000 clients, 99.9%% means all of them, the worst included.")
	note(p.census.sampled(), "There are too many clients to keep, so figures marked ~ come from a sample of them, and the highest peaks may be a little low.")
	return notes
}
