package redisbudget

import (
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/weir/weir/internal/ledger"
)

// encode packs an op as apply.lua unpacks it.
func encode(op *ledger.Op, lease time.Duration) []byte {
	n := &op.Numbers
	fields := [...]float64{
		float64(op.Seq), micros(n.Period), float64(n.Count), float64(n.Size), float64(n.Slots), flag(n.Failures),
		micros(n.Ban), micros(lease), micros(ledger.GrantLife), flag(op.Touch), flag(op.Reset),
		float64(op.Return), float64(op.Window), float64(op.Owed), float64(op.Held), float64(op.Ahead), float64(op.Tried),
		flag(op.Lenient),
	}
	b := make([]byte, 0, 8*len(fields)+4*len(op.Costs))
	for _, f := range fields {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(f))
	}
	for _, cost := range op.Costs {
		b = binary.LittleEndian.AppendUint32(b, cost)
	}
	return b
}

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
	var f [8]float64
	if len(packed) != 8*len(f) {
		return ledger.Reply{Err: errReply}
	}
	for i := range f {
		f[i] = math.Float64frombits(binary.LittleEndian.Uint64([]byte(packed[8*i : 8*i+8])))
		if math.IsNaN(f[i]) || f[i] < 0 || f[i] > 1<<52 {
			return ledger.Reply{Err: errReply}
		}
	}
	if f[0] > float64(len(op.Costs)) || f[1] > float64(op.Ahead) {
		return ledger.Reply{Err: errReply}
	}
	span := func(us float64) time.Duration { return time.Duration(math.Ceil(us)) * time.Microsecond }
	return ledger.Reply{
		Admitted: int(f[0]), Granted: int64(f[1]), Debt: f[2], Window: int64(f[3]),
		Left: span(f[4]), Banned: span(f[5]), Lent: span(f[6]), Others: int64(f[7]),
	}
}
