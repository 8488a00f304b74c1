package statefile

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

const hour, saved = int64(time.Hour), int64(1e18)

var sample = []tracker.Record{
	{Hash: 1, Kind: tracker.Bucket, Period: hour, Count: 7, Early: 3, End: saved + hour, FromRow: true},
	{Hash: 2, Kind: tracker.Bucket, Period: hour, Count: 7, BanEnd: saved + hour, ShadowBan: true},
	{Hash: 3, Kind: tracker.Sliding, Period: hour, End: saved + hour, Spent: []tracker.Spending{{Tokens: 4, BeforeEnd: 99}, {Tokens: 5}}},
	{Row: 2, Rows: 8, Drawers: [4]uint64{1, 2, 3, 4}, Kind: tracker.Calendar, Period: 24 * hour, End: saved + 1, Spent: []tracker.Spending{{Tokens: 1 << 50}}},
}

func sampleContents() Contents {
	records := func(yield func(*tracker.Record) bool) {
		for i := 0; i < len(sample) && yield(&sample[i]); i++ {
		}
	}
	return Contents{
		Operator{Gates: map[string]Gate{"a\nb": {Deny: []string{"192.0.2.0/24"}}}},
		[]Limit{{LimitID: LimitID{Gate: "a\nb", Name: "l", IPv4: 32, IPv6: -1}, Seed: tracker.Seed{5, 6, 7, 8}, Saved: saved, Records: records}},
	}
}

func encoded(tb testing.TB, c Contents) []byte {
	var b bytes.Buffer
	if _, err := Encode(&b, c); err != nil {
		tb.Fatal(err)
	}
	return b.Bytes()
}

func collect(l Limit) (all []tracker.Record) {
	for r := range l.Records {
		own := *r
		own.Spent = append([]tracker.Spending(nil), r.Spent...)
		all = append(all, own)
	}
	return all
}

func TestWhatIsWrittenIsRead(t *testing.T) {
	want := sampleContents()
	got, err := Decode(encoded(t, want))
	if err != nil {
		t.Fatal(err)
	}
	l := got.Limits[0]
	if !reflect.DeepEqual(got.Operator, want.Operator) || l.LimitID != want.Limits[0].LimitID || l.Seed != want.Limits[0].Seed ||
		l.Saved != saved || l.End != saved+hour || !reflect.DeepEqual(collect(l), sample) {
		t.Errorf("got %+v with %+v", got, collect(l))
	}
}

func TestEveryCutAndEveryFlippedBitIsRefused(t *testing.T) {
	good := encoded(t, sampleContents())
	for i := range good {
		if _, err := Decode(good[:i]); err == nil {
			t.Errorf("the first %d bytes were read", i)
		}
		for bit := range 8 {
			bad := slices.Clone(good)
			bad[i] ^= 1 << bit
			if _, err := Decode(bad); err == nil {
				t.Errorf("bit %d of byte %d went unnoticed", bit, i)
			}
		}
	}
}

func TestALinkIsSavedThroughAndSharesTheLock(t *testing.T) {
	dir := t.TempDir()
	target, link := filepath.Join(dir, "target"), filepath.Join(dir, "link")
	if err := os.Symlink(target, link); err != nil {
		t.Skip(err)
	}
	if _, _, err := Open(link); err == nil {
		t.Fatal("a link that leads nowhere was opened")
	}
	if err := os.WriteFile(target, encoded(t, Contents{}), 0o600); err != nil {
		t.Fatal(err)
	}
	f, _, err := Open(link)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, _, err := Open(target); err == nil {
		t.Error("the file was opened twice")
	}
	err = f.Save(sampleContents())
	if data, _ := os.ReadFile(target); err != nil || !bytes.Equal(data, encoded(t, sampleContents())) {
		t.Errorf("the target has %q (%v)", data, err)
	}
}

// FuzzDecode mends the checksum, or nothing would get past it. Whatever is accepted must
// survive a save, and be safe to judge by.
func FuzzDecode(f *testing.F) {
	good := encoded(f, sampleContents())
	f.Add(good[:len(good)-crc32.Size])
	spec, err := tracker.Terms{Window: tracker.Rate{Count: 5, Per: time.Hour}, Kind: tracker.Sliding, Ban: time.Hour}.Compile()
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := Decode(binary.LittleEndian.AppendUint32(slices.Clone(data), crc32.Checksum(data, castagnoli)))
		if err != nil {
			return
		}
		once := encoded(t, c)
		again, err := Decode(once)
		if err != nil || !bytes.Equal(encoded(t, again), once) {
			t.Fatalf("a save changed it (%v)", err)
		}
		for _, l := range c.Limits {
			at := tracker.Moment{Wall: l.Saved}
			keyed, _ := tracker.Restore(tracker.Room{Keys: 16, Rows: 8}, l.Seed, l.Records, at)
			for _, restored := range []*tracker.Tracker{keyed, tracker.RestoreGlobal(l.Records, at)} {
				for r := range restored.Records(at) {
					if !r.Valid() {
						t.Fatalf("the next start would refuse %+v", r)
					}
				}
				if level := restored.Peek(&spec, keying.Key{}, 1); level.Remaining < 0 || level.Remaining > 5 {
					t.Fatalf("%+v", level)
				}
			}
		}
	})
}
