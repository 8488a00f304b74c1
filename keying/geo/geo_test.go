// The database writer does not compile on 32-bit systems.
//go:build !(386 || arm || mips || mipsle)

package geo

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/maxmind/mmdbwriter"
	"github.com/maxmind/mmdbwriter/mmdbtype"
)

type (
	record = mmdbtype.Map
	text   = mmdbtype.String
)

var client = netip.MustParseAddr("192.0.2.7")

func inCountry(code string) record {
	return record{"country": record{"iso_code": text(code), "names": record{"en": text("Somewhere")}}}
}

func build(t testing.TB, ipVersion int, networks map[string]record) []byte {
	t.Helper()
	tree, err := mmdbwriter.New(mmdbwriter.Options{
		DatabaseType: "Test", IPVersion: ipVersion, IncludeReservedNetworks: true, RecordSize: 24, BuildEpoch: 1,
	})
	must(t, err)
	for cidr, r := range networks {
		_, network, err := net.ParseCIDR(cidr)
		must(t, err)
		must(t, tree.Insert(network, r))
	}
	var file bytes.Buffer
	_, err = tree.WriteTo(&file)
	must(t, err)
	return file.Bytes()
}

// clientIn builds a database that places client in one country.
func clientIn(t testing.TB, code string) []byte {
	return build(t, 6, map[string]record{"192.0.2.0/24": inCountry(code)})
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

func TestSchemas(t *testing.T) {
	registered := record{"iso_code": text("US")}
	for name, tc := range map[string]struct {
		record record
		want   string
	}{
		"MaxMind":         {record{"country": record{"iso_code": text("GB")}, "registered_country": registered}, "GB"},
		"only registered": {record{"registered_country": registered}, ""},
		"only continent":  {record{"continent": record{"code": text("EU")}}, ""},
		"DB-IP":           {inCountry("SE"), "SE"},
		"IPinfo Lite":     {record{"country": text("Sweden"), "country_code": text("SE")}, "SE"},
		"IPinfo Country":  {record{"country": text("SE"), "country_name": text("Sweden")}, "SE"},
		"only a code":     {record{"country_code": text("SE")}, "SE"},
		"only a name":     {record{"country": text("Sweden")}, ""},
		"lower case":      {inCountry("se"), "SE"},
		"unknown":         {inCountry("ZZ"), ""},
		"not letters":     {inCountry("A1"), ""},
	} {
		t.Run(name, func(t *testing.T) {
			db := open(t, build(t, 6, map[string]record{"192.0.2.0/24": tc.record, "198.51.100.0/24": inCountry("BT")}))
			wantCountry(t, db, client, tc.want)
		})
	}
}

func TestAddressForms(t *testing.T) {
	both := open(t, build(t, 6, map[string]record{"192.0.2.0/24": inCountry("SE"), "2001:db8::/32": inCountry("BT")}))
	only4 := open(t, build(t, 4, map[string]record{"192.0.2.0/24": inCountry("SE")}))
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
	must(t, os.WriteFile(path, clientIn(t, "SE"), 0o600))
	must(t, later.Reload())
	wantCountry(t, later, client, "SE")
}

// endlessTree points both records of each of the first nodes at the next node,
// which makes 2^90 paths out of a few hundred bytes.
func endlessTree(t testing.TB) []byte {
	data := clientIn(t, "GB")
	for node := range byte(90) {
		copy(data[6*int(node):], []byte{0, 0, node + 1, 0, 0, node + 1})
	}
	return data
}

func TestBadFileKeepsTheLastGoodOne(t *testing.T) {
	good := clientIn(t, "GB")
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
		"bad record":   {build(t, 6, map[string]record{"192.0.2.0/24": {"country": mmdbtype.Uint32(7)}}), "download it again"},
		"ASN database": {build(t, 6, map[string]record{"192.0.2.0/24": {"asn": mmdbtype.Uint32(64496)}}), "no country codes"},
	} {
		t.Run(name, func(t *testing.T) {
			db := open(t, clientIn(t, "SE"))
			must(t, os.WriteFile(db.path, tc.data, 0o600))
			if err := db.Reload(); err == nil || !strings.Contains(err.Error(), tc.want) || !strings.Contains(err.Error(), db.path) {
				t.Errorf("Reload: %v; want the path and %q", err, tc.want)
			}
			wantCountry(t, db, client, "SE")
		})
	}
}

func TestOverwrittenDuringLookups(t *testing.T) {
	versions := map[string][]byte{"SE": clientIn(t, "SE"), "GB": clientIn(t, "GB")}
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
	f.Add(clientIn(f, "SE"))
	f.Add(build(f, 4, map[string]record{"192.0.2.0/24": {"country": text("gb")}}))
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

func BenchmarkCountry(b *testing.B) {
	rng := rand.New(rand.NewPCG(1, 2))
	networks := make(map[string]record)
	addrs := make([]netip.Addr, 1<<16)
	for i := range addrs {
		addrs[i] = netip.AddrFrom4([4]byte{byte(1 + rng.IntN(223)), byte(rng.Uint32()), byte(rng.Uint32()), 7})
		networks[addrs[i].String()+"/24"] = inCountry(fmt.Sprintf("%c%c", 'A'+rng.IntN(16), 'A'+rng.IntN(16)))
	}
	db := open(b, build(b, 6, networks))
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		if code, _ := db.Country(addrs[i%len(addrs)]); code == "" {
			b.Fatal("no country")
		}
	}
}
