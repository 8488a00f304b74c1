package geo

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unique"

	"github.com/oschwald/maxminddb-golang/v2"
)

// snapshot is one checked version of the file. Its records are decoded once, at
// load, so a look-up only walks the search tree and cannot meet a bad one.
type snapshot struct {
	reader *maxminddb.Reader
	codes  map[uintptr]string // by record offset
}

// visitsPerNode bounds the check. A tree has one network more than it has nodes;
// the factor leaves room for the aliases of IPv4 and for a writer that shares
// subtrees, and stops a file whose nodes are so shared that the walk would never
// end.
const visitsPerNode = 32

func newSnapshot(data []byte) (*snapshot, error) {
	if bytes.HasPrefix(data, []byte("\x1f\x8b\x08")) || bytes.HasPrefix(data, []byte("PK\x03\x04")) {
		return nil, errors.New("this is an archive; unpack the .mmdb file from it")
	}
	reader, err := maxminddb.OpenBytes(data)
	if err != nil {
		return nil, damaged(err)
	}

	s := &snapshot{reader, make(map[uintptr]string)}
	visitsLeft := visitsPerNode * (uint64(reader.Metadata.NodeCount) + 1)
	hasCountry := false
	// A network that the reader skipped would escape the count.
	for network := range reader.Networks(maxminddb.IncludeNetworksWithoutData(), maxminddb.IncludeAliasedNetworks()) {
		if err := network.Err(); err != nil {
			return nil, damaged(err)
		}
		visitsLeft--
		if visitsLeft == 0 {
			return nil, damaged(errors.New("the search tree is not a tree"))
		}
		if _, seen := s.codes[network.Offset()]; seen || !network.Found() {
			continue
		}
		code, err := decodeCountry(network)
		if err != nil {
			return nil, damaged(err)
		}
		s.codes[network.Offset()] = code
		hasCountry = hasCountry || code != ""
	}
	if !hasCountry {
		return nil, fmt.Errorf("database of type %.64q has no country codes; use a country or city database", reader.Metadata.DatabaseType)
	}
	return s, nil
}

func damaged(err error) error {
	return fmt.Errorf("not a whole MaxMind-format database (%w); download it again", err)
}

func (s *snapshot) country(addr netip.Addr) string {
	// The reader would allocate an error for these.
	if !addr.IsValid() || addr.Is6() && s.reader.Metadata.IPVersion == 4 {
		return ""
	}
	if record := s.reader.Lookup(addr); record.Found() {
		return s.codes[record.Offset()]
	}
	return ""
}

// decodeCountry reads a record in any of the publishers' schemas:
//
//	{"country": {"iso_code": "SE"}}              MaxMind, DB-IP
//	{"country": "Sweden", "country_code": "SE"}  IPinfo Lite
//	{"country": "SE"}                            other IPinfo databases
func decodeCountry(record maxminddb.Result) (string, error) {
	var nested struct {
		Country struct {
			Code string `maxminddb:"iso_code"`
		} `maxminddb:"country"`
		Code string `maxminddb:"country_code"`
	}
	if record.Decode(&nested) == nil {
		return normalize(cmp.Or(nested.Country.Code, nested.Code)), nil
	}
	var flat struct {
		Country string `maxminddb:"country"`
		Code    string `maxminddb:"country_code"`
	}
	err := record.Decode(&flat)
	return normalize(cmp.Or(flat.Code, flat.Country)), err
}

// normalize returns "" for anything but two letters, and for ZZ, the code that
// stands for an unknown country.
func normalize(code string) string {
	upper := strings.ToUpper(code)
	if len(code) != 2 || len(upper) != 2 || upper == "ZZ" || strings.Trim(upper, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") != "" {
		return ""
	}
	return unique.Make(upper).Value() // a city database repeats each code in many records
}
