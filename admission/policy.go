package admission

import (
	"strings"
	"time"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
)

// A Policy is plain data that says who gets in. A zero value always means the
// default, never "off", so the zero Policy enforces the default limits.
type Policy struct {
	// Mode is the mode of the deny rules, and of each limit that names none.
	Mode Mode `yaml:"mode"`

	// Strict makes it an error to leave any ceiling to its default.
	Strict bool `yaml:"strict"`

	// StateFile is the path of the [State] that the gate must be given, or [NoStateFile].
	// By default it is that of [WithState]. A local limit with a period over a day needs
	// one or the other. Package config sets it from the file's state_file.
	StateFile string `yaml:"-"`

	// Keys bounds the key tables. Each keyed limit has an even share, unless it
	// states its MaxKeys. An update that adds limits leaves a busy one its room.
	Keys budget.Keys `yaml:"keys"`

	// Allow and Deny hold addresses, CIDRs and ranges; AllowFiles and
	// DenyFiles name files of them, which are read by New and by each Update.
	// Deny wins, and an allow list refuses everybody else. One that is empty but
	// not nil is an error.
	Allow      []string `yaml:"allow"`
	AllowFiles []string `yaml:"allow_files"`
	Deny       []string `yaml:"deny"`
	DenyFiles  []string `yaml:"deny_files"`

	// DenyExcept lists addresses that Deny and DenyFiles leave alone, such as
	// probes from a private range that a published list covers.
	DenyExcept []string `yaml:"deny_except"`

	// Exempt addresses skip the limits by address and by network.
	Exempt []string `yaml:"exempt"`

	// Countries needs [WithGeo].
	Countries Countries `yaml:"countries"`

	// SniffErrors says what becomes of a peer when the sniffer fails; by
	// default Deny.
	SniffErrors Access `yaml:"sniff_errors"`

	// Unrecognised says what becomes of a peer whose bytes the sniffer does not
	// recognise; by default Allow. Deny needs [WithSniffer].
	Unrecognised Access `yaml:"unrecognised"`

	// Limits apply to all routes but the isolated ones. So do the default limits,
	// unless NoDefaults is set.
	//
	// A limit replaces only the default with its key, and of that only what it
	// measures too: the rate, with a Rate or a Window, or the cap. If it allows more,
	// the wider defaults grow in proportion. An Auto limit also replaces the default
	// rates. A failure budget, a limit with a Unit and a Shadow limit in an enforced
	// policy replace nothing.
	Limits     []Limit `yaml:"limits"`
	NoDefaults bool    `yaml:"no_defaults"`

	// Routes are the kinds of work that a [Request] can name. A guard's Config
	// has a field of its own for them, and this one must then be empty.
	Routes []Route `yaml:"routes"`
}

// A Mode says whether refusals are real.
type Mode string

// The modes. The default is Enforce.
const (
	Enforce Mode = "enforce"
	Shadow  Mode = "shadow" // count what would be refused, and admit it; never relaxes an allow list
)

// Access is the fate of a kind of peer.
type Access string

// The two fates.
const (
	Allow Access = "allow"
	Deny  Access = "deny"
)

// Countries screens clients by ISO 3166-1 alpha-2 code. Deny wins, and an allow
// list refuses everybody else. Isolated routes skip it.
type Countries struct {
	Allow []string `yaml:"allow"`
	Deny  []string `yaml:"deny"`

	// Private is for private, loopback and link-local clients and those with
	// no address; Unknown is for public ones that the database gives no
	// country. Each defaults to Deny if there is an allow list, else to Allow.
	Private Access `yaml:"private"`
	Unknown Access `yaml:"unknown"`
}

// A Limit is one budget for each key. It needs a Rate or a Window, a
// Concurrency cap, or both.
type Limit struct {
	// Name is unique in the policy, and is shown to refused clients. It has 1
	// to 64 letters, digits, '.', '-' or '_'. An update keeps what clients
	// have spent on a limit whose name and key stay the same.
	Name string `yaml:"name"`

	By By `yaml:"by"`

	// IPv4Prefix and IPv6Prefix change the size of the networks that ByAddress
	// and ByNetwork count together. With [budget.None] the limit does not
	// apply to that family.
	IPv4Prefix int `yaml:"ipv4_prefix" weir:"none"`
	IPv6Prefix int `yaml:"ipv6_prefix" weir:"none"`

	// MaxKeys is the limit's own part of the policy's Keys.Max, in place of an
	// even share.
	MaxKeys int `yaml:"max_keys"`

	// Rate refills a token bucket that holds Burst tokens; by default the
	// rate's count.
	Rate  budget.Rate `yaml:"rate"`
	Burst int         `yaml:"burst" weir:"nonzero"`

	// Window allows a count in each period, of a Kind. Timezone is the IANA name
	// of a Calendar window's zone; by default UTC.
	Window   budget.Rate `yaml:"window"`
	Kind     Kind        `yaml:"kind"`
	Timezone string      `yaml:"timezone"`

	// Unit makes the limit count something other than requests, which then cost it
	// nothing: what is given to [Ticket.Spend] and [Ticket.Settle] under that name.
	// The guards themselves charge "bytes".
	Unit string `yaml:"unit"`

	// Advertise puts the limit in a request's Quota, in place of the limits that do
	// not say so. A refusal is described whichever limit made it.
	Advertise bool `yaml:"advertise"`

	// Concurrency caps the requests in flight. With [budget.Auto], for a local
	// limit ByGlobal, weir caps the endpoints that are overloaded where they do the most
	// work promptly, but at no less than MinConcurrency, and admits less when memory is
	// short. MaxConcurrency bounds all endpoints together, streams and slow clients
	// aside. They default to 1 and 4,096.
	Concurrency    int `yaml:"concurrency" weir:"auto,nonzero"`
	MinConcurrency int `yaml:"min_concurrency"`
	MaxConcurrency int `yaml:"max_concurrency" weir:"nonzero"`

	// Wait is the longest that a request waits for a token or a slot. By default
	// it does not, except for an Auto slot: for about two service times, and up to
	// a second while a shortage is new. It may be [budget.None].
	Wait time.Duration `yaml:"wait" weir:"none"`

	// MaxWaiting is the most requests that wait; by default 4,096, or as many as the
	// Rate serves within the Wait if that is more. Past that the
	// least deserving one is refused, who need not be the newcomer.
	MaxWaiting int `yaml:"max_waiting" weir:"nonzero"`

	// ShareBy says among whom a local limit ByGlobal is shared fairly: ByNetwork
	// (and within that by address), ByAddress, [ByIdentity] or ByNone. It defaults
	// to ByNetwork for a limit that waits. The light users among the waiters go
	// first, and the last free slots are kept for those who hold few. With an identity, the limit is charged
	// in the identity stage.
	ShareBy By `yaml:"share_by"`

	// Reserve is kept for critical requests.
	Reserve budget.Reserve `yaml:"reserve"`

	Charge Charge `yaml:"charge"`

	// Ban keeps a key that was refused for want of tokens refused this long.
	// Refusals do not extend it, and it does not close the reserve.
	Ban time.Duration `yaml:"ban"`

	// Plans are variants of a limit by identity, chosen by
	// keying.Identity.WithPlan.
	Plans map[string]Plan `yaml:"plans"`

	// Ceiling is the most that keying.Identity.WithRaised can raise the limit to.
	Ceiling Plan `yaml:"ceiling"`

	// AwaitPlan is ignored: every limit awaits a plan that comes late.
	AwaitPlan bool `yaml:"await_plan"`

	// For narrows a datagram limit to verified or to unverified peers.
	For Peers `yaml:"for"`

	// Mode, if empty, follows the policy's, also in a resolved policy.
	Mode Mode `yaml:"mode"`

	// Scope is Local by default. Shared enforces the limit across instances,
	// and needs [WithStore]; Outage then says what it does without the store.
	Scope  Scope  `yaml:"scope"`
	Outage Outage `yaml:"outage"`
}

// By says what a limit counts together.
type By string

// The keys that need no identity.
const (
	ByGlobal  By = "global"  // everybody
	ByAddress By = "address" // an IPv4 address or an IPv6 /64
	ByNetwork By = "network" // an IPv4 /24 or an IPv6 /56
	BySession By = "session" // a UDP peer that has a session: an address and a port

	ByNone By = "none" // only for [Limit.ShareBy]: all requests are equal
)

const identityPrefix = "identity."

// ByIdentity counts by what the application supplies under name.
func ByIdentity(name string) By { return By(identityPrefix + name) }

// ByAll counts by several keys together, such as a user and an address: by some
// identities, and by at most one of ByAddress and ByNetwork. Its text form joins
// them with "+". The limit is charged once the request has all the identities, and
// the first of them chooses its plan.
func ByAll(keys ...By) By {
	texts := make([]string, len(keys))
	for i, key := range keys {
		texts[i] = string(key)
	}
	return By(strings.Join(texts, "+"))
}

func (b By) parts() (parts []By) {
	for part := range strings.SplitSeq(string(b), "+") {
		parts = append(parts, By(strings.TrimSpace(part)))
	}
	return parts
}

// Identity returns the name given to [ByIdentity], or "" for any other key. Of
// several keys, it returns the first identity's.
func (b By) Identity() string {
	for _, part := range b.parts() {
		if name, ok := strings.CutPrefix(string(part), identityPrefix); ok {
			return name
		}
	}
	return ""
}

// A Kind says how a window counts.
type Kind string

// The kinds of window. The default is Fixed.
const (
	// Fixed starts at the key's first charge. A span of its length may see twice
	// the count, nearly all of it at one moment.
	Fixed Kind = "fixed"

	// Sliding counts what was spent in the period that ends now. It never refuses a
	// key that is under the count, and admits at most a tenth more.
	Sliding Kind = "sliding"

	// Calendar is a day, a week from Monday or a [budget.Month], in the limit's Timezone.
	Calendar Kind = "calendar"
)

// Charge says what spends a limit's tokens.
type Charge string

// The things that can be charged. The default is ChargeRequest.
const (
	ChargeRequest Charge = "request"

	// ChargeFailure makes a failure budget. A request holds one token until
	// its verdict, so that concurrent guesses cannot overshoot, and spends it
	// only by failing.
	ChargeFailure Charge = "failure"
)

// Peers selects datagram senders by whether they have proved their address.
type Peers string

// The selections. The default is AllPeers.
const (
	AllPeers        Peers = "all"
	VerifiedPeers   Peers = "verified"
	UnverifiedPeers Peers = "unverified"
)

// A Plan replaces some of a limit's numbers. What it leaves out is the limit's,
// except that the burst of a plan with its own rate defaults to that count. With
// [budget.None] as a count or as the Concurrency, the plan has no such limit.
type Plan struct {
	Rate        budget.Rate `yaml:"rate"`
	Burst       int         `yaml:"burst" weir:"nonzero"`
	Window      budget.Rate `yaml:"window"`
	Concurrency int         `yaml:"concurrency" weir:"none"`
}

// A Route is a kind of work with rules of its own.
type Route struct {
	// Name is unique among the routes, and spelled like a limit's.
	Name string `yaml:"name"`

	Class Class `yaml:"class"`

	// Priority orders the requests that wait. Critical ones go before them all.
	Priority keying.Priority `yaml:"priority"`

	// Limits apply on top of the policy's own, except that an Auto limit takes
	// the place of the policy's Auto ones. Use names limits that are
	// defined elsewhere in the policy, to draw on the same budgets.
	Limits []Limit  `yaml:"limits"`
	Use    []string `yaml:"use"`

	// Cost is the tokens that a request takes from each limit; by default 1.
	Cost int `yaml:"cost"`

	// Allow, unless nil, refuses every other address before any charge.
	Allow []string `yaml:"allow"`

	// StayOpen exempts the route from the brake, as an isolated one always is.
	StayOpen bool `yaml:"stay_open"`
}

// A Class says which budgets a route draws on.
type Class string

// The classes. The default is Normal.
const (
	Normal   Class = "normal"   // stops short of each limit's reserve
	Critical Class = "critical" // may use the reserves
	Isolated Class = "isolated" // has only its own limits
)
