// The database writer does not compile on 32-bit systems.
//go:build !(386 || arm || mips || mipsle)

package tcpguard_test

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/maxmind/mmdbwriter"
	"github.com/maxmind/mmdbwriter/mmdbtype"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/keying/geo"
	"github.com/weir/weir/tcpguard"
)

func TestCountriesFromADatabase(t *testing.T) {
	path := filepath.Join(t.TempDir(), "country.mmdb")
	db := geo.New(path)
	publish := func(countries map[string]string) {
		tree, err := mmdbwriter.New(mmdbwriter.Options{DatabaseType: "Test", IncludeReservedNetworks: true})
		must(t, err)
		for cidr, code := range countries {
			_, network, err := net.ParseCIDR(cidr)
			must(t, err)
			must(t, tree.Insert(network, mmdbtype.Map{"country": mmdbtype.Map{"iso_code": mmdbtype.String(code)}}))
		}
		f, err := os.Create(path)
		must(t, err)
		_, err = tree.WriteTo(f)
		must(t, errors.Join(err, f.Close(), db.Reload()))
	}
	c := tcpguard.Config{Policy: admission.Policy{Countries: admission.Countries{Allow: []string{"DE"}}}}
	simulate(t, behindProxy(c), func(s *server) {
		s.wantDropped(s.dial("203.0.113.1")) // no database yet

		publish(map[string]string{"203.0.113.0/24": "DE", "2001:db8::/32": "DE", "192.0.2.0/24": "FR"})
		s.admit("203.0.113.1")
		s.admit("2001:db8::1")
		s.admit(proxy, headerV1)
		s.wantDropped(s.dial("192.0.2.1"))
		s.wantDropped(s.dial("198.51.100.1"))

		publish(map[string]string{"203.0.113.0/24": "FR"})
		s.wantDropped(s.dial(proxy, headerV1))
		s.wantRefused(admission.DeniedCountry, 4)
	}, admission.WithGeo(db))
}
