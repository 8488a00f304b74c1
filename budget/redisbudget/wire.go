package redisbudget

import (
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/internal/tracker"
)

// encode packs an op as apply.lua unpacks it. For a calendar window, now must be
// within half a day of the server's clock.
func encode(op *ledger.Op, lease time.Duration, now time.Time) []byte {
	n := &op.Numbers
	period := micros(n.Period)
	touch, reset, costs, ahead, tried := op.Touch, op.Reset, op.Costs, op.Ahead, op.Tried
	if op.Repeat {
		touch, reset, costs, ahead, tried = true, false, nil, 0, 0
	}
	var from, first, second float64
	switch n.Kind {
	case tracker.Sliding:
		period = math.Ceil(period) // an entry's end is a whole number too
	case tracker.Calendar:
		start := now.Add(-12 * time.Hour)
		end := n.Days.After(start)
		from, first, second = float64(start.UnixMicro()), float64(end.UnixMicro()), float64(n.Days.After(end).UnixMicro())
	}
	fields := [...]float64{
		float64(op.Seq), shapes[n.Kind], period, float64(n.Count), float64(n.Size), float64(n.Slots), flag(n.Failures),
		micros(n.Ban), micros(lease), micros(ledger.GrantLife), from, first, second, flag(touch), flag(reset),
		float64(op.Return.Tokens), float64(op.Return.Window), float64(len(op.Late)), flag(op.Capped),
		float64(op.Owed), float64(op.Held), float64(ahead), float64(tried), flag(op.Lenient),
	}
	b := make([]byte, 0, 8*(len(fields)+2*len(op.Late)+len(costs)))
	for _, f := range fields {
		b = appendDouble(b, f)
	}
	for _, r := range op.Late {
		b = appendDouble(appendDouble(b, float64(r.Tokens)), float64(r.Window))
	}
	for _, cost := range costs {
		b = appendDouble(b, float64(cost))
	}
	return b
}

func appendDouble(b []byte, f float64) []byte {
	return binary.LittleEndian.AppendUint64(b, math.Float64bits(f))
}

// shapes has the script's code of each kind. The others need none.
var shapes = [...]float64{tracker.Sliding: 1, tracker.Calendar: 2}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func flag(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

var errReply = errors.New("the server's reply is not the script's")

// decode unpacks the script's reply to op. One that gives more than was asked
// for is an error.
func decode(op *ledger.Op, packed string) ledger.Reply {
	const fields = 8 // and then an age and tokens for each entry
	var f [fields + 2*tracker.MaxEntries]float64
	count := len(packed) / 8
	if count < fields || count > len(f) || (len(packed)-8*fields)%16 != 0 {
		return ledger.Reply{Err: errReply}
	}
	for i := range count {
		f[i] = math.Float64frombits(binary.LittleEndian.Uint64([]byte(packed[8*i : 8*i+8])))
		if math.IsNaN(f[i]) || f[i] < 0 || f[i] > ledger.MaxDebt {
			return ledger.Reply{Err: errReply}
		}
	}
	if f[0] > float64(len(op.Costs)) || f[1] > float64(op.Ahead) {
		return ledger.Reply{Err: errReply}
	}
	span := func(us float64) time.Duration { return time.Duration(math.Ceil(us)) * time.Microsecond }
	entries := make([]tracker.Entry, (count-fields)/2)
	for i := range entries {
		entries[i] = tracker.Entry{Age: int64(span(f[fields+2*i])), Tokens: int64(f[fields+2*i+1])}
	}
	return ledger.Reply{
		Admitted: int(f[0]), Granted: int64(f[1]), Debt: f[2], Window: int64(f[3]),
		Left: span(f[4]), Banned: span(f[5]), Lent: span(f[6]), Others: int64(f[7]), Entries: entries,
	}
}
