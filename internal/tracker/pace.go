package tracker

import (
	"math"
	"math/bits"

	"github.com/weir/weir/internal/clock"
)

const horizon = int64(clock.Horizon)

// A Kind says how spent tokens come back.
type Kind uint8

// The kinds.
const (
	NoTokens Kind = iota // the limit has only a concurrency cap
	Bucket               // one by one
	Fixed                // all at once, a period after the first charge
	Sliding              // each a period after it was spent
	Calendar             // all at once, at the end of a day, a week or a month
)

// A pace is a kind with its numbers.
type pace struct {
	period int64

	// A bucket regains count tokens in a period. Both are scaled down if the count
	// would not fit, which slows the rate by less than a part in a million.
	step  int64  // period / count
	rest  uint32 // period % count
	count uint32

	kind Kind
	days *Days // of a Calendar, unless the pace was read back from a cell
}

func bucketPace(period, count int64) pace {
	if scale := count>>32 + 1; scale > 1 {
		period, count = (period+scale-1)/scale, count/scale
	}
	return pace{kind: Bucket, period: period, step: period / count, rest: uint32(period % count), count: uint32(count)}
}

// span returns the time in which a bucket regains n tokens. It is exactly
// ns - slack/count nanoseconds, so that 3/s and 600M/s never drift. n is at most
// what most returns.
func (p *pace) span(n int64) (ns int64, slack uint32) {
	ns = n * p.step
	if p.rest == 0 {
		return ns, 0
	}
	whole, rest := mulDiv(n, int64(p.rest), int64(p.count))
	if rest == 0 {
		return ns + whole, 0
	}
	return ns + whole + 1, p.count - uint32(rest)
}

// most returns the tokens that a bucket regains within the horizon.
func (p *pace) most() int64 { return horizon / (p.step + 1) }

// windowEnd returns when a window that opens now closes.
func (p *pace) windowEnd(now int64) int64 {
	if p.days != nil {
		return p.days.End(now)
	}
	return now + p.period
}

// mulDiv returns a*b/c and the remainder, or the largest int64 if that is less.
// None of them is negative.
func mulDiv(a, b, c int64) (quotient, remainder int64) {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	if hi >= uint64(c) {
		return math.MaxInt64, 0
	}
	q, r := bits.Div64(hi, lo, uint64(c))
	return int64(min(q, math.MaxInt64)), int64(r)
}
