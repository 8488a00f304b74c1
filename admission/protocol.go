package admission

import "github.com/weir/weir/budget"

// A Protocol adapts gates to one kind of traffic. It is for authors of guards;
// others use [New], which is the zero Protocol's.
type Protocol struct {
	// Name labels the gate in logs and statistics; by default "gate".
	// [WithName] overrides it.
	Name string

	// RoutesSetting is what errors call the list of routes; by default "routes".
	RoutesSetting string

	// Defaults are the limits that a policy starts from; by default
	// [DefaultLimits].
	Defaults []Limit

	// Datagrams says that source addresses can be forged and refusals are
	// silent. Only a verified request can then start a ban (so a limit with a
	// ban should be for verified peers alone), and a refusal names the first
	// limit that refused, not the one with the longest wait.
	Datagrams bool

	// Outcomes says that the guard calls [Ticket.Report] when asked to.
	Outcomes bool

	// Stats, if set, adds the guard's own figures to [Gate.Stats].
	Stats func(*Stats)
}

// DefaultLimits returns the limits that a policy starts from. They suit a
// web server: a browser loading 150 assets at once passes, and so does an
// office of 50 behind one address. Later releases may tune them.
func DefaultLimits() []Limit {
	tenth := budget.Reserve{Percent: 10}
	return []Limit{
		{Name: "address", By: ByAddress, Rate: budget.PerSecond(200), Burst: 700, Concurrency: 512, Reserve: tenth},
		{Name: "network", By: ByNetwork, Rate: budget.PerSecond(800), Burst: 2800, Concurrency: 1024, Reserve: tenth},
		{Name: "site", By: ByNetwork, IPv4Prefix: 20, IPv6Prefix: 48, Rate: budget.PerSecond(3200), Burst: 11200, Concurrency: 2048, Reserve: tenth},
		{Name: "server", By: ByGlobal, Concurrency: 4096, ShareBy: ByNetwork, Reserve: tenth},
	}
}
