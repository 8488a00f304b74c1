// The database writer does not compile on 32-bit systems.
//go:build !(386 || arm || mips || mipsle)

package geo

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/maxmind/mmdbwriter"
	"github.com/maxmind/mmdbwriter/mmdbtype"

	"github.com/weir/weir/keying/geo"
)

var update = flag.Bool("update", false, "write the databases in keying/geo/testdata")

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

func open(t testing.TB, data []byte) *geo.DB {
	t.Helper()
	path := filepath.Join(t.TempDir(), "country.mmdb")
	must(t, os.WriteFile(path, data, 0o600))
	db, err := geo.Open(path)
	must(t, err)
	return db
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantCountry(t *testing.T, db *geo.DB, addr netip.Addr, want string) {
	t.Helper()
	if code, ok := db.Country(addr); code != want || !ok {
		t.Errorf("Country(%v) = %q, %v; want %q, true", addr, code, ok, want)
	}
	if n := testing.AllocsPerRun(10, func() { db.Country(addr) }); n != 0 {
		t.Errorf("Country(%v) allocates %v times", addr, n)
	}
}

// The main module's tests read these databases, so that it need not require the writer.
func TestTheFixturesAreAsDescribed(t *testing.T) {
	for name, want := range map[string][]byte{
		"se":            build(t, 6, map[string]record{"192.0.2.0/24": inCountry("SE")}),
		"gb":            build(t, 6, map[string]record{"192.0.2.0/24": inCountry("GB")}),
		"both-families": build(t, 6, map[string]record{"192.0.2.0/24": inCountry("SE"), "2001:db8::/32": inCountry("BT")}),
		"ipv4":          build(t, 4, map[string]record{"192.0.2.0/24": inCountry("SE")}),
		"flat":          build(t, 4, map[string]record{"192.0.2.0/24": {"country": text("gb")}}),
		"bad-record":    build(t, 6, map[string]record{"192.0.2.0/24": {"country": mmdbtype.Uint32(7)}}),
		"asn":           build(t, 6, map[string]record{"192.0.2.0/24": {"asn": mmdbtype.Uint32(64496)}}),
		"de-and-fr":     build(t, 6, map[string]record{"203.0.113.0/24": inCountry("DE"), "2001:db8::/32": inCountry("DE"), "192.0.2.0/24": inCountry("FR")}),
		"fr":            build(t, 6, map[string]record{"203.0.113.0/24": inCountry("FR")}),
	} {
		path := "../../../keying/geo/testdata/" + name + ".mmdb"
		if *update {
			must(t, os.WriteFile(path, want, 0o600))
		}
		got, err := os.ReadFile(path)
		if err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s is missing or differs; run this test with -update", path)
		}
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
