package geo_test

import (
	"fmt"
	"log"
	"log/slog"
	"net/netip"
	"time"

	"github.com/weir/weir/keying/geo"
)

func Example() {
	db, err := geo.Open("/var/lib/GeoIP/GeoLite2-Country.mmdb")
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		for range time.Tick(24 * time.Hour) {
			if err := db.Reload(); err != nil {
				slog.Warn("keeping the previous country database", "err", err)
			}
		}
	}()

	code, _ := db.Country(netip.MustParseAddr("192.0.2.7"))
	fmt.Println(code)
}

func ExampleNew() {
	db := geo.New("not-downloaded-yet.mmdb")
	if err := db.Reload(); err != nil {
		_, loaded := db.Country(netip.MustParseAddr("192.0.2.7"))
		fmt.Println("loaded:", loaded)
	}
	// Output: loaded: false
}
