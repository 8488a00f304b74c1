package geo

import (
	"bytes"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

var client = netip.MustParseAddr("192.0.2.7")

// fixture returns a database that internal/interop/geo has written, and describes.
func fixture(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name+".mmdb"))
	must(t, err)
	return data
}

func open(t testing.TB, data []byte) *DB {
	t.Helper()
	path := filepath.Join(t.TempDir(), "country.mmdb")
	must(t, os.WriteFile(path, data, 0o600))
	db, err := Open(path)
	must(t, err)
	return db
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantCountry(t *testing.T, db *DB, addr netip.Addr, want string) {
	t.Helper()
	if code, ok := db.Country(addr); code != want || !ok {
		t.Errorf("Country(%v) = %q, %v; want %q, true", addr, code, ok, want)
	}
	if n := testing.AllocsPerRun(10, func() { db.Country(addr) }); n != 0 {
		t.Errorf("Country(%v) allocates %v times", addr, n)
	}
}

func TestAddressForms(t *testing.T) {
	both := open(t, fixture(t, "both-families"))
	only4 := open(t, fixture(t, "ipv4"))
	for addr, want := range map[string][2]string{
		"192.0.2.7":        {"SE", "SE"},
		"::ffff:192.0.2.7": {"SE", "SE"},
		"2001:db8::7%eth0": {"BT", ""},
		"203.0.113.7":      {"", ""},
		"10.0.0.1":         {"", ""},
	} {
		wantCountry(t, both, netip.MustParseAddr(addr), want[0])
		wantCountry(t, only4, netip.MustParseAddr(addr), want[1])
	}
	wantCountry(t, both, netip.Addr{}, "")
}

func TestNothingIsLoadedUntilAReloadSucceeds(t *testing.T) {
	path := filepath.Join(t.TempDir(), "later.mmdb")
	failed, err := Open(path)
	if !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Open of a missing file: %v", err)
	}
	later := New(path)
	for _, db := range []*DB{failed, later, {}} {
		if code, ok := db.Country(client); ok || code != "" {
			t.Errorf("Country = %q, %v with no database", code, ok)
		}
	}
	must(t, os.WriteFile(path, fixture(t, "se"), 0o600))
	must(t, later.Reload())
	wantCountry(t, later, client, "SE")
}

// endlessTree points both records of each of the first nodes at the next node,
// which makes 2^90 paths out of a few hundred bytes.
func endlessTree(t testing.TB) []byte {
	data := fixture(t, "gb")
	for node := range byte(90) {
		copy(data[6*int(node):], []byte{0, 0, node + 1, 0, 0, node + 1})
	}
	return data
}

func TestBadFileKeepsTheLastGoodOne(t *testing.T) {
	good := fixture(t, "gb")
	for name, tc := range map[string]struct {
		data []byte
		want string
	}{
		"empty":        {nil, "download it again"},
		"HTML":         {[]byte("<html>Invalid license key</html>"), "download it again"},
		"gzip":         {[]byte("\x1f\x8b\x08\x00"), "unpack"},
		"cut short":    {good[:len(good)/2], "download it again"},
		"damaged tree": {append(bytes.Repeat([]byte{0xff}, 6), good[6:]...), "download it again"},
		"endless tree": {endlessTree(t), "not a tree"},
		"bad record":   {fixture(t, "bad-record"), "download it again"},
		"ASN database": {fixture(t, "asn"), "no country codes"},
	} {
		t.Run(name, func(t *testing.T) {
			db := open(t, fixture(t, "se"))
			must(t, os.WriteFile(db.path, tc.data, 0o600))
			if err := db.Reload(); err == nil || !strings.Contains(err.Error(), tc.want) || !strings.Contains(err.Error(), db.path) {
				t.Errorf("Reload: %v; want the path and %q", err, tc.want)
			}
			wantCountry(t, db, client, "SE")
		})
	}
}

func TestOverwrittenDuringLookups(t *testing.T) {
	versions := map[string][]byte{"SE": fixture(t, "se"), "GB": fixture(t, "gb")}
	db := open(t, versions["SE"])
	var done atomic.Bool
	var wg sync.WaitGroup
	defer wg.Wait()
	defer done.Store(true)
	wg.Go(func() {
		for !done.Load() {
			if code, ok := db.Country(client); !ok || versions[code] == nil {
				t.Errorf("Country = %q, %v during an overwrite", code, ok)
				return
			}
		}
	})
	for range 20 {
		for want, data := range versions {
			must(t, os.WriteFile(db.path, data, 0o600))
			must(t, db.Reload())
			if code, _ := db.Country(client); code != want {
				t.Fatalf("Country = %q after loading %q", code, want)
			}
		}
	}
}

func FuzzSnapshot(f *testing.F) {
	f.Add(fixture(f, "se"))
	f.Add(fixture(f, "flat"))
	f.Add(endlessTree(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := newSnapshot(data)
		if err != nil {
			return
		}
		for _, addr := range []netip.Addr{client, netip.MustParseAddr("2001:db8::7")} {
			if code := s.country(addr); code != "" && (len(code) != 2 || code != strings.ToUpper(code)) {
				t.Errorf("country(%v) = %q", addr, code)
			}
		}
	})
}
