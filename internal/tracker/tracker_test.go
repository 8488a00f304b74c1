package tracker

import (
	"math/rand/v2"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/keying"
)

func keyOf(i int) keying.Key {
	return keying.Host(netip.AddrFrom4([4]byte{byte(i), byte(i >> 8), byte(i >> 16), 1}))
}

func compile(t *testing.T, terms Terms) *Spec {
	spec, err := terms.Compile()
	if err != nil {
		t.Fatal(err)
	}
	return &spec
}

// take is the general path.
func take(tr *Tracker, s *Spec, key keying.Key, now int64) (Hold, Verdict) {
	var c Claim
	tr.Lock(&c, key, now)
	tr.Find(&c, s, key, false)
	defer c.Unlock()
	verdict, _ := c.Judge(s, 1, true)
	if verdict == Admit {
		c.Commit(s, 1)
	}
	return c.Hold(), verdict
}

func TestSpendAnswersAsTheGeneralPathDoes(t *testing.T) {
	for _, terms := range []Terms{{Rate: Rate{3, time.Second}, Burst: 5, Reserve: Reserve{Count: 1}}, {Window: Rate{2, time.Second}}, {Window: Rate{2, time.Second}, Kind: Sliding}} {
		for _, room := range []Room{{Keys: 40, Rows: 4}, {Keys: 40, Reserve: 8}, {Keys: 1000, Rows: 4}} {
			spec, quick, general := compile(t, terms), New(room), New(room)
			general.seed = quick.seed
			random, now := rand.New(rand.NewPCG(1, 2)), int64(0)
			for step := range 50_000 {
				now += random.Int64N(int64(4 * time.Millisecond))
				key := keyOf(random.IntN(1 + random.IntN(200)))
				if _, verdict := take(general, spec, key, now); quick.Spend(spec, key, now) != (verdict == Admit) {
					t.Fatalf("%+v in %+v: step %d: the general path says %d", terms, room, step, verdict)
				}
			}
		}
	}
}

func TestAResizedTrackerHasANewOnesShardsAndForgivesNobody(t *testing.T) {
	small, large := Room{Keys: 500, Reserve: 8, Rows: 16}, Room{Keys: 1 << 20, Reserve: 1 << 14, Rows: 16}
	spec, tr := compile(t, Terms{Window: Rate{1, time.Hour}, Concurrency: 1, Ban: 2 * time.Hour}), New(small)
	var holds []Hold
	for i := range 200 {
		h, _ := take(tr, spec, keyOf(i), 0)
		holds = append(holds, h)
		take(tr, spec, keyOf(i), 0) // is banned
	}
	var others sync.WaitGroup
	others.Go(func() {
		for i := range holds {
			tr.Settle(spec, &holds[i], false, 0)
		}
	})
	for _, room := range []Room{large, small, large} {
		tr.Resize(room, 0)
		if got := len(*tr.shards.Load()); got != room.shards() {
			t.Errorf("%d shards for %d keys, want %d", got, room.Keys, room.shards())
		}
	}
	others.Wait()
	for i := range holds {
		if _, verdict := take(tr, spec, keyOf(i), int64(90*time.Minute)); verdict != Banned {
			t.Fatalf("key %d: verdict %d", i, verdict)
		}
	}
	if c := tr.Counts(); c.Charged != 200 || c.InFlight != 0 {
		t.Errorf("%+v", c)
	}
}

func TestShardsMergeOnceTheKeysFit(t *testing.T) {
	spec, tr := compile(t, Terms{Window: Rate{1, time.Hour}}), New(Room{Keys: 1 << 20})
	for i := range 5000 {
		take(tr, spec, keyOf(i), 0)
	}
	tr.Resize(Room{Keys: 500}, 0)
	if n := tr.Stats(0).Keys; n != 5000 {
		t.Errorf("%d keys are left", n)
	}
	if tr.FinishResize(int64(time.Hour)); len(*tr.shards.Load()) != 1 {
		t.Errorf("%d shards", len(*tr.shards.Load()))
	}
}

func TestASlidingHistoryFollowsItsKey(t *testing.T) {
	const minute, keys = int64(time.Minute), 300
	spec, room := compile(t, Terms{Window: Rate{3, time.Hour}, Kind: Sliding}), Room{Keys: 500, Rows: 16}
	tr := New(room)
	for _, now := range []int64{0, 10 * minute, 20 * minute} {
		for i := range keys {
			tr.Spend(spec, keyOf(i), now)
		}
	}
	tr.Resize(Room{Keys: 1 << 20}, 20*minute)
	at := Moment{Now: 30 * minute, Wall: 1000 * minute}
	restored, _ := Restore(room, tr.Seed(), tr.Records(at), at)
	for name, tr := range map[string]*Tracker{"resized": tr, "restored": restored} {
		for i := range keys {
			if l := tr.Peek(spec, keyOf(i), 75*minute); l.Remaining != 2 || l.Reset != 5*minute {
				t.Fatalf("%s, key %d: %+v", name, i, l)
			}
		}
		tr.Stats(80 * minute)
		for i := range *tr.shards.Load() {
			if n := len((*tr.shards.Load())[i].main.histories); n != 0 {
				t.Errorf("%s: %d histories outlive their keys", name, n)
			}
		}
	}
}

func TestAKeyTakesItsRowsSlidingHistoryToASlot(t *testing.T) {
	const minute = int64(time.Minute)
	spec, tr := compile(t, Terms{Window: Rate{2, time.Hour}, Kind: Sliding}), New(Room{Keys: 1, Rows: 1})
	tr.Spend(spec, keyOf(0), 0) // has the only slot for an hour
	for _, step := range []struct {
		at   int64
		want bool
	}{{30, true}, {40, true}, {50, false}, {89, false}, {90, true}, {99, false}, {100, true}} {
		if got := tr.Spend(spec, keyOf(1), step.at*minute); got != step.want {
			t.Errorf("at minute %d: %v", step.at, got)
		}
	}
}
