// Package grpcpolicy is the policy of package grpcguard, which has an alias for
// each of its settings' types. It is apart so that a program can read and check a
// policy file without linking gRPC.
package grpcpolicy

import (
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/keying"
)

// A Config is plain data that says which calls get in. The zero Config enforces
// [admission.DefaultLimits] and trusts no proxy.
type Config struct {
	admission.Policy `yaml:",inline"`
	keying.Proxies   `yaml:",inline"`

	// Identities says, for each name, where a call's metadata has that identity.
	// Nothing has authenticated it, and only its fingerprint is kept.
	Identities map[string]Source `yaml:"identities"`

	// FailureCodes are the statuses that spend failure budgets, unless the handler
	// calls Fail or Succeed; by default Unauthenticated and PermissionDenied.
	FailureCodes []Code `yaml:"failure_codes"`

	// ReceiveTimeout is the time from admission in which a call's only request
	// message must arrive; by default 30 seconds. After it the call's slots are
	// freed, and it is refused. It does not apply where the client streams. It
	// may be budget.None.
	ReceiveTimeout time.Duration `yaml:"receive_timeout" weir:"none"`

	// Routes are the methods that have rules of their own. All others meet the
	// guard-wide limits alone. Unless a route matches the standard health service
	// as a whole, that gets an isolated one named "grpc.health".
	Routes []Route `yaml:"routes"`
}

// A Source says where a call has an identity. Set either Metadata or Bearer. A call
// with two different values there is refused.
type Source struct {
	Metadata string `yaml:"metadata"` // the value of this key
	Bearer   bool   `yaml:"bearer"`   // the token of "authorization: Bearer TOKEN"

	// Optional lets a call with no value skip the identity's limits, unless its
	// handler supplies one. By default all such calls share one budget.
	Optional bool `yaml:"optional"`
}

// A Route is a set of methods with rules of their own.
type Route struct {
	// Name is unique among the routes, and spelled like a limit's.
	Name string `yaml:"name"`

	// Match holds methods, as "/shop.Orders/Create", and whole services, as
	// "/shop.Orders/". A method's route wins over its service's.
	Match []string `yaml:"match"`

	// Inherit is true by default: a method's route has the allow list, Cost and
	// FailureCodes of its service's, and draws on its budgets. A limit of the same name
	// overrides one, and is then called NAME.ROUTE. An isolated route inherits nothing.
	// To opt out, set it to new(false).
	Inherit *bool `yaml:"inherit"`

	// Preset fills in what the route leaves out, its name too.
	Preset Preset `yaml:"preset"`

	// These are as in [admission.Route].
	Class    admission.Class   `yaml:"class"`
	Priority keying.Priority   `yaml:"priority"`
	Limits   []admission.Limit `yaml:"limits"`
	Use      []string          `yaml:"use"`
	Cost     int               `yaml:"cost" weir:"nonzero"`
	Allow    []string          `yaml:"allow"`
	StayOpen bool              `yaml:"stay_open"`

	// FailureCodes defaults to the [Config]'s.
	FailureCodes []Code `yaml:"failure_codes"`

	// Release frees a stream's slots in the guard-wide limits once it has been
	// admitted. The route then needs a concurrency cap of its own.
	Release bool `yaml:"release"`
}

// Protocol adapts a gate to gRPC.
var Protocol = admission.Protocol{Name: "grpc", Outcomes: true}

// Resolve checks c, reading its list files, and returns it with every default
// spelled out. The error has one line for each fault, and names the setting.
func (c Config) Resolve() (Config, error) {
	var faults fault.List
	_, policy := Compile(&c, &faults)
	policy, err := Protocol.Resolve(policy)
	faults.Add("", err)
	if len(faults) > 0 {
		return Config{}, faults.Err()
	}
	for i, resolved := range policy.Routes {
		r := &c.Routes[i]
		r.Class, r.Limits, r.Cost = resolved.Class, resolved.Limits, resolved.Cost
	}
	c.Policy, c.Policy.Routes = policy, nil
	return c, nil
}
