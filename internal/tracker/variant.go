package tracker

import (
	"cmp"

	"github.com/weir/weir/keying"
)

// VariantOf returns s as a plan of the limit base. It must be of the same kind, or
// have no tokens.
func (s Spec) VariantOf(base *Spec) Spec {
	s.base, s.uncapped = base.base, base.slots != 0
	if s.kind == NoTokens {
		s.per = base.per
	}
	return s
}

// unlimited stands for the count of a plan that has none, until it is lowered.
const unlimited = 1 << 39

// Lower applies those of l's values that are lower than the spec's. They come
// from tenants, so nothing in them is an error. An unlimited plan takes the
// kind and the period of its limit.
func (s *Spec) Lower(l keying.Lowered) {
	if l.Concurrency > 0 && (int64(l.Concurrency) < int64(s.slots) || s.slots == 0 && s.uncapped) {
		s.slots = uint32(min(int64(l.Concurrency), MaxSlots))
	}
	if l.Count > 0 && s.kind == NoTokens && s.base.kind != NoTokens {
		s.pace, s.onRow, s.size = s.base, s.base, unlimited
		if s.kind == Bucket {
			s.pace = bucketPace(s.per, unlimited)
		}
	}
	if l.Count > 0 && s.kind != NoTokens {
		count, period := min(int64(l.Count), MaxCount), cmp.Or(int64(min(max(l.Per, 0), MaxPeriod)), s.per)
		switch scaled, _ := mulDiv(count, s.period, period); {
		case s.kind == Bucket:
			if scaled < int64(s.count) {
				s.pace = bucketPace(period, count)
			}
			if l.Burst <= 0 {
				l.Burst = l.Count
			}
		case period >= s.period && count <= s.size && s.kind != Calendar:
			s.period, s.size = period, count
		default:
			// A shorter window would hand back the configured one's tokens early.
			s.size = min(s.size, max(scaled, 1))
		}
	}
	if s.kind == Bucket {
		s.size = min(s.size, s.most())
		if l.Burst > 0 {
			s.size = min(s.size, int64(l.Burst))
		}
	}
	s.fitReserve()
}

// Raise applies those of r's values that are higher than the spec's, as far as
// the ceiling's allow. A window keeps its length.
func (s *Spec) Raise(r keying.Raised, ceiling *Spec) {
	if s.slots != 0 && r.Concurrency > 0 {
		s.slots = max(s.slots, uint32(min(int64(r.Concurrency), int64(cmp.Or(ceiling.slots, MaxSlots)))))
	}
	count, period := min(int64(r.Count), MaxCount), cmp.Or(int64(min(max(r.Per, 0), MaxPeriod)), s.per)
	switch {
	case s.kind == Bucket:
		if faster := func(a, b *pace) bool { return float64(a.count)*float64(b.period) > float64(b.count)*float64(a.period) }; count > 0 {
			wanted := bucketPace(period, count)
			if faster(&wanted, &ceiling.pace) {
				wanted = ceiling.pace
			}
			if faster(&wanted, &s.pace) {
				s.pace = wanted
			}
		}
		s.size = max(s.size, min(cmp.Or(max(int64(r.Burst), 0), count), ceiling.size, s.most()))
	case s.kind != NoTokens && count > 0:
		wanted, _ := mulDiv(count, s.period, period)
		most, _ := mulDiv(ceiling.size, s.period, ceiling.period)
		s.size = max(s.size, min(wanted, most, ceiling.size))
	}
	s.fitReserve()
}

func (s *Spec) fitReserve() {
	s.sizeReserve = min(s.reserve.Of(s.size), max(s.size, 1)-1)
	s.slotsReserve = uint32(min(s.reserve.Of(int64(s.slots)), max(int64(s.slots), 1)-1))
}
