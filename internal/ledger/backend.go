package ledger

import (
	"context"
	"reflect"
	"time"

	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// A Backend is the server that keeps the shared budgets.
type Backend interface {
	// Name returns what a key of a limit is stored under.
	Name(limit string, key keying.Key) string

	// Node says which server holds a stored key. It must not block.
	Node(name string) string

	// Run applies each op atomically, and returns a reply for each. It calls wrote
	// whenever it puts ops on a connection, and it may outlast ctx.
	Run(ctx context.Context, ops []Op, wrote func()) []Reply

	// Probe reports whether the server, or one that has taken its place, applies op
	// within the timeout of its being written. It may outlast ctx.
	Probe(ctx context.Context, op Op) bool
}

// A RunFunc is a [Backend]'s Run.
type RunFunc func(ctx context.Context, ops []Op, wrote func()) []Reply

// An Op is all that one account has to tell and ask the server. The server
// applies the fields in their order.
type Op struct {
	Name    string
	Numbers tracker.Numbers

	// The server applies an op only if its Seq is above the last one that it
	// applied for the Holder, and answers a repeat as it did the original.
	Holder, Seq uint64

	// Repeat says that the original failed, and that its callers have gone. Unless the
	// server has applied that, it leaves out Reset, Costs, Ahead and Tried, and writes
	// as for Touch, so that the original cannot arrive later and count.
	Repeat bool

	Touch bool // write even if nothing changes, to learn whether the server can
	Reset bool // forgive the debt and lift the ban

	Return Refund   // of the account's window
	Late   []Refund // of a sliding window's earlier entries
	Owed   int64    // tokens to charge even beyond the limit
	Capped bool     // but not beyond it

	// Held is how many slots the holder has now. Being a total, not a change,
	// it also renews them, and mends whatever a lost op or a restart left.
	Held int64

	Costs []int64 // requests to admit, in order, until one is refused
	Ahead int64   // tokens wanted as a grant, if all of Costs were admitted
	Tried int64   // what a request already refused needed, which may start a ban

	Lenient bool // a refusal of one of Costs starts no ban
}

// A Refund is tokens that were taken and not used. They are void once their window
// no longer counts.
type Refund struct{ Tokens, Window int64 }

// A Reply is the result of an [Op], and the key's state after it.
type Reply struct {
	Err error

	Admitted int   // how many of the op's Costs
	Granted  int64 // how much of its Ahead

	// Window identifies the window that the op was applied in, or the entry of a sliding
	// one. It is 0 for a bucket, and may be for a window that has ended.
	Window int64

	Debt    float64         // in tokens
	Entries []tracker.Entry // of a sliding window
	Left    time.Duration   // of the window
	Banned  time.Duration   // what is left of a ban
	Lent    time.Duration   // until every holder's grant has lapsed
	Others  int64           // the slots of other holders
}

// A Source is how a store is handed to a gate without exporting the ledger.
type Source interface{ source() *Ledger }

// A Handle makes the type that embeds it a [Source].
type Handle struct{ ledger *Ledger }

func (h Handle) source() *Ledger { return h.ledger }

// Handle returns l's handle.
func (l *Ledger) Handle() Handle { return Handle{l} }

// Of returns the ledger behind s, or nil if s is nil or a nil pointer.
func Of(s Source) *Ledger {
	if s == nil || reflect.ValueOf(s).IsZero() {
		return nil
	}
	return s.source()
}
