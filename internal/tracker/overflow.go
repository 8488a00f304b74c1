package tracker

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/keying"
)

// The networks whose keys share a row. Whoever fills a table drains only the
// rows of their own wide networks.
const wideIPv4, wideIPv6 = 16, 32

// A row is a budget shared by newcomers that found no room.
type row struct {
	mu sync.Mutex
	cell
	history history
	retired bool // no key uses it any more

	// drawers is a Bloom filter of the keys that have drawn on the row since it
	// was last idle. Only they take its debt with them when they get a slot.
	drawers [4]uint64
}

// noteDraw must come before the charge itself.
func (r *row) noteDraw(hash uint64, now int64) {
	if r.idle(now) {
		r.drawers = [4]uint64{}
	}
	for i := range r.drawers {
		r.drawers[i] |= 1 << (hash >> (16 + 6*i) % 64)
	}
}

// mayOwe reports whether some of the row's debt or work may be the key's own.
func (r *row) mayOwe(hash uint64, now int64) bool {
	for i, word := range r.drawers {
		if word&(1<<(hash>>(16+6*i)%64)) == 0 {
			return false
		}
	}
	return !r.idle(now)
}

// overflow holds a tracker's rows, made when they are first needed.
//
// Changing their number would move keys away from their debts, so it starts a
// new generation. A key keeps its old row until that is idle; the row is then
// retired, and its keys move on.
type overflow struct {
	generations atomic.Pointer[[][]row] // oldest first
	size        atomic.Int32
	mu          sync.Mutex // guards changes to generations
}

// row returns key's row, locked and at the limit's base pace. With no rows yet
// it returns nil, unless create is set.
func (t *Tracker) row(key keying.Key, s *Spec, now int64, create bool) *row {
	o := &t.rows
	for {
		all := o.generations.Load()
		if create && !o.current(all) {
			all = o.extend()
		}
		if all == nil {
			return nil
		}
		hash := t.hash(key.Mask(wideIPv4, wideIPv6)) >> 32
		for i, rows := range *all {
			r := &rows[hash*uint64(len(rows))>>32]
			r.mu.Lock()
			if i < len(*all)-1 {
				r.retireIfIdle(now)
			}
			if !r.retired {
				r.adopt(&s.base, now, &r.history)
				return r
			}
			r.mu.Unlock()
		}
		// The newest row was retired: a generation was added meanwhile.
	}
}

func (r *row) retireIfIdle(now int64) { r.retired = r.retired || r.idle(now) }

// current reports whether the newest generation has the wanted size, or must do
// for now: while two older ones are still in use, no more are added.
func (o *overflow) current(all *[][]row) bool {
	return all != nil && (len((*all)[len(*all)-1]) == int(o.size.Load()) || len(*all) > 2)
}

func (o *overflow) extend() *[][]row {
	o.mu.Lock()
	defer o.mu.Unlock()
	all := o.generations.Load()
	if o.current(all) || o.size.Load() == 0 {
		return all
	}
	var next [][]row
	if all != nil {
		next = slices.Clone(*all)
	}
	next = append(next, make([]row, o.size.Load()))
	o.generations.Store(&next)
	return &next
}

// resize sets the number of rows, and drops the old generations that are idle.
func (o *overflow) resize(size int, now int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.size.Store(int32(size))
	all := o.generations.Load()
	if all == nil {
		return
	}
	last := len(*all) - 1
	kept := append(slices.DeleteFunc(slices.Clone((*all)[:last]), func(rows []row) bool {
		for i := range rows {
			r := &rows[i]
			r.mu.Lock()
			r.retireIfIdle(now)
			retired := r.retired
			r.mu.Unlock()
			if !retired {
				return false
			}
		}
		return true
	}), (*all)[last])
	o.generations.Store(&kept)
}
