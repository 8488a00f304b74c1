// Package dnsstats holds a DNS limiter's counts, so that package metrics can
// report them without importing a guard.
package dnsstats

// Stats counts a limiter's responses since it was made.
type Stats struct {
	Sent    uint64 `json:"sent"` // in full
	Slipped uint64 `json:"slipped"`
	Dropped uint64 `json:"dropped"`

	// WouldLimit counts those that were sent only because of shadow mode.
	WouldLimit uint64 `json:"would_limit"`
}
