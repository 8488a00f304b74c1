package overload

import "github.com/weir/weir/internal/endpoint"

// An Endpoint is a kind of work, as an auto pool has learnt it. Any other pool has
// just one.
type Endpoint struct {
	watch
	leaf  *endpoint.Leaf[Endpoint] // nil for the only endpoint of a fixed pool
	line  line
	held  float64 // the recent mean time for which a slot is held
	ended uint64

	strained          bool    // it is under the controller's cap
	working           float64 // its useful slots in the last round
	lateness          float64
	round             endpointRound
	asked             float64
	votedAt, joinedAt int64
	sparedIn          int64
	heavy             bool
	cheapest, best    float64

	listed            bool // in the pool's list of active endpoints
	admitted, refused uint64
}

type endpointRound struct {
	tally
	slotTime, work, done float64
	asked, begun         float64
}
