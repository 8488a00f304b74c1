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

	lateness float64 // see [controller.noteLateness]
	votedAt  int64
	sparedIn int64 // the start of the overload in which it was found to be light

	strained    bool // it is under the controller's cap
	hasOwnQueue bool // and is not to be spared, however light
	strainedAt  int64
	asked       float64 // requests since then
	round       endpointRound

	listed            bool // in the pool's list of active endpoints
	admitted, refused uint64
}
