package admission

import "github.com/weir/weir/internal/ledger"

// A Scope says whose requests a limit counts together.
type Scope string

// The scopes. The default is Local.
const (
	Local Scope = "local" // this process's

	// Shared counts the requests of every instance whose gate has the same
	// name and [Store], and a limit of the same name and key.
	Shared Scope = "shared"
)

// An Outage says what a shared limit does while its store cannot be asked.
type Outage string

// The choices. The default is FailLocal.
const (
	FailLocal  Outage = "local"  // each instance enforces the whole limit by itself
	FailOpen   Outage = "open"   // the limit admits everything
	FailClosed Outage = "closed" // the limit refuses everything, as Unavailable
)

// A Store keeps the budgets of shared limits. Package budget/redisbudget has one.
type Store interface{ ledger.Source }

// WithStore supplies the store for the policy's shared limits. Admit and Identify
// may then wait for it, up to its timeout; a datagram guard's never do.
func WithStore(store Store) Option { return set(func(s *settings) { s.store = ledger.Of(store) }) }

// StoreStats describes a gate's [Store]. Gates with one store show the same.
type StoreStats struct {
	Down    bool   `json:"down"`    // a server is taken to be unreachable, and is only probed
	Calls   uint64 `json:"calls"`   // scripts sent
	Errors  uint64 `json:"errors"`  // calls that failed or timed out
	Outages uint64 `json:"outages"` // the times that a server went down

	// Lost counts the charges and refunds that will never reach the server: those of a
	// key for which the cache had no room, and those left when the store was closed.
	Lost uint64 `json:"lost"`

	// The cache of grants, refusals and slots.
	Keys    int `json:"keys"`
	MaxKeys int `json:"max_keys"`
	Backlog int `json:"backlog"` // keys that wait for a server that is down
}
