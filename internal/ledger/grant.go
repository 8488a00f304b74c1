package ledger

import (
	"math"
	"time"

	"github.com/weir/weir/internal/tracker"
)

// GrantLife is how long tokens taken ahead may be used. What is left then goes
// back to the server.
const GrantLife = 500 * time.Millisecond

const (
	// A grant is at most this part of a limit's size, and a limit too small for
	// a grant of two has none.
	grantShare = 32

	// mostGranted is what the server's receipt for an op can record.
	mostGranted = math.MaxUint32

	// A key with fewer requests than this in one GrantLife is quiet.
	busyRequests = 8

	// A grant counts from when it was taken, and requests may have to wait for it to
	// come back. Both must be a small part of a sliding window.
	minSlidingForGrants = 20 * GrantLife

	// maxPause bounds how long a busy, empty bucket is left to refill.
	maxPause = 100 * time.Millisecond
)

// maxGrant returns the most tokens that an account takes ahead. Holds need a
// call for each request anyway, and nobody is to be banned for tokens that lie
// unused on another instance.
func maxGrant(n *tracker.Numbers) int64 {
	if n.Kind == tracker.Sliding && n.Period < minSlidingForGrants {
		return 0
	}
	if most := min(n.Size/grantShare, mostGranted); most > 1 && n.Ban == 0 && !n.Holds() {
		return most
	}
	return 0
}

// demand counts what a key asks for, in spans of GrantLife.
type demand struct {
	ends      time.Duration
	this, was struct{ requests, tokens int64 }
}

func (d *demand) add(cost int64, now time.Duration) {
	if now >= d.ends {
		if now >= d.ends+GrantLife {
			*d = demand{}
		}
		d.was, d.ends = d.this, now+GrantLife
		d.this.requests, d.this.tokens = 0, 0
	}
	d.this.requests++
	d.this.tokens = min(d.this.tokens+cost, MaxDebt)
}

// ahead returns the grant to ask for: half of a span's demand, so that it is
// used up in time even if the demand falls.
func (d *demand) ahead(n *tracker.Numbers) int64 {
	if max(d.this.requests, d.was.requests) < busyRequests {
		return 0
	}
	return min(max(d.this.tokens, d.was.tokens)/2, maxGrant(n))
}

// pause returns how long a busy key leaves a bucket alone, if that has less than a
// grant left. A fast bucket's retry time is shorter than a round trip, so
// a flood would otherwise have every instance fetch tokens as they come. They
// wait in the bucket meanwhile, which fills at most half way.
func (a *account) pause(now time.Duration) time.Duration {
	n := &a.numbers
	grant := a.demand.ahead(n)
	if n.Kind != tracker.Bucket || grant == 0 || a.view.wait(n, n.Size-grant, now) == 0 {
		return 0
	}
	return min(a.view.wait(n, n.Size/2, now), maxPause)
}

// untilGrantsAreBack returns how long a refused request is to wait and then ask again.
// A sliding window refuses nobody for tokens that lie unused on another instance. It
// grants only from its first half, so this takes a burst of the other half.
func (a *account) untilGrantsAreBack(r *Request, verdict tracker.Verdict, now time.Duration) time.Duration {
	if a.numbers.Kind != tracker.Sliding || verdict != tracker.Spent || r.NoWait {
		return 0
	}
	return min(max(a.view.lent-now, 0), GrantLife+busyMemory) // whatever the server's clock has done
}
