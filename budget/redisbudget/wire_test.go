package redisbudget

import (
	"testing"

	"github.com/weir/weir/internal/ledger"
)

func FuzzDecode(f *testing.F) {
	const zero, one, nan = "\x00\x00\x00\x00\x00\x00\x00\x00", "\x00\x00\x00\x00\x00\x00\xf0\x3f", "\xff\xff\xff\xff\xff\xff\xff\xff"
	f.Add(one+one+one+zero+one+zero+one+zero+one+one, uint8(1), uint8(1))
	f.Add(one+one+zero+zero+zero+zero+zero+zero, uint8(0), uint8(0))
	f.Add(zero+zero+nan+zero+zero+zero+zero+zero, uint8(0), uint8(0))
	f.Add("OK", uint8(0), uint8(0))
	f.Fuzz(func(t *testing.T, packed string, costs, ahead uint8) {
		r := decode(&ledger.Op{Costs: make([]int64, costs), Ahead: int64(ahead)}, packed)
		if r.Admitted < 0 || r.Admitted > int(costs) || r.Granted < 0 || r.Granted > int64(ahead) {
			t.Fatalf("%+v gives more than %d requests and %d tokens", r, costs, ahead)
		}
		if sane := r.Debt >= 0 && min(r.Left, r.Banned, r.Lent) >= 0 && min(r.Others, r.Window) >= 0; !sane {
			t.Fatalf("%+v", r)
		}
	})
}
