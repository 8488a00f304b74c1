package timeline

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestQueueIsAStableSort(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var q Queue[int]
	var model [][2]int // time and value, in order
	for i := range 5000 {
		if len(model) == 0 || random.IntN(5000) > i {
			at := random.IntN(50)
			q.Push(time.Unix(int64(at), 0), i)
			place, _ := slices.BinarySearchFunc(model, at+1, func(m [2]int, at int) int { return m[0] - at })
			model = slices.Insert(model, place, [2]int{at, i})
			continue
		}
		if n, at, value := q.Len(), q.Earliest().Unix(), q.Pop(); n != len(model) || [2]int{int(at), value} != model[0] {
			t.Fatalf("step %d: got %d at %d of %d, want %v of %d", i, value, at, n, model[0], len(model))
		}
		model = model[1:]
	}
}
