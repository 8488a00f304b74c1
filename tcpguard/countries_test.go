package tcpguard_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/keying/geo"
	"github.com/weir/weir/tcpguard"
)

func TestCountriesFromADatabase(t *testing.T) {
	path := filepath.Join(t.TempDir(), "country.mmdb")
	db := geo.New(path)
	publish := func(fixture string) {
		data, err := os.ReadFile("../keying/geo/testdata/" + fixture)
		must(t, err)
		must(t, errors.Join(os.WriteFile(path, data, 0o600), db.Reload()))
	}
	c := tcpguard.Config{Policy: admission.Policy{Countries: admission.Countries{Allow: []string{"DE"}}}}
	simulate(t, behindProxy(c), func(s *server) {
		s.wantDropped(s.dial("203.0.113.1")) // no database yet

		publish("de-and-fr.mmdb") // 203.0.113.0/24 and 2001:db8::/32 are in DE, and 192.0.2.0/24 in FR
		s.admit("203.0.113.1")
		s.admit("2001:db8::1")
		s.admit(proxy, headerV1)
		s.wantDropped(s.dial("192.0.2.1"))
		s.wantDropped(s.dial("198.51.100.1"))

		publish("fr.mmdb") // 203.0.113.0/24 has moved
		s.wantDropped(s.dial(proxy, headerV1))
		s.wantRefused(admission.DeniedCountry, 4)
	}, admission.WithGeo(db))
}
