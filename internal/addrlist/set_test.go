package addrlist

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go4.org/netipx"

	"github.com/weir/weir/internal/fault"
)

func writeList(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "list.txt")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustLoad(t testing.TB, entries []string, files ...string) *Set {
	t.Helper()
	var faults fault.List
	s := Load("deny", entries, "deny_files", files, &faults)
	if err := faults.Err(); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestParseEntry(t *testing.T) {
	for entry, want := range map[string]string{
		"192.0.2.7":                  "[192.0.2.7/32]",
		" 192.0.2.0/24\t":            "[192.0.2.0/24]",
		"2001:DB8::/32":              "[2001:db8::/32]",
		"192.0.2.5-192.0.2.9":        "[192.0.2.5/32 192.0.2.6/31 192.0.2.8/31]",
		"192.0.2.0 \u2013 192.0.2.7": "[192.0.2.0/29]",
		"2001:db8::-2001:db8::ff":    "[2001:db8::/120]",
		"::ffff:192.0.2.7":           "[192.0.2.7/32]",
		"::ffff:c000:200/120":        "[192.0.2.0/24]",
		"::ffff:0:0/96":              "[0.0.0.0/0]",
		"::ffff:192.0.2.0-192.0.2.3": "[192.0.2.0/30]",
		"::/0":                       "[::/0]",

		"":                            "want an address, CIDR or range",
		"example.com":                 "want an address, CIDR or range",
		"192.0.2":                     "want an address, CIDR or range",
		"192.0.2.5-9":                 "want an address, CIDR or range",
		"192.0.2.0/33":                "want an address, CIDR or range",
		"192.0.2.0/242001:db8::/32":   "want an address, CIDR or range",
		"192.0.2.9-192.0.2.5":         "reversed; write 192.0.2.5-192.0.2.9",
		"192.0.2.9-2001:db8::":        "mixes IPv4 and IPv6",
		"192.0.2.7/24":                "write 192.0.2.0/24 for the network or 192.0.2.7 for the one address",
		"192.0.2.010":                 "octal or decimal",
		"192.0.2.7:80":                "ports",
		"fe80::1%eth0":                "zone",
		"192.0.2.5 192.0.2.9":         "one entry a line",
		"192.0.2.0/25,192.0.2.128/25": "one entry a line",
	} {
		prefixes, err := ParseEntry(entry)
		got := fmt.Sprint(prefixes)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("ParseEntry(%q): %s; want %s", entry, got, want)
		}
	}
}

func FuzzParseEntry(f *testing.F) {
	for _, seed := range []string{"192.0.2.7", "192.0.2.0/24", "192.0.2.5-192.0.2.9", "::ffff:0:0/96", "::1-2001:db8::", "::fffe:0:1-::1:0:0:5"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, entry string) {
		prefixes, err := ParseEntry(entry)
		if (err == nil) != (len(prefixes) > 0) {
			t.Fatalf("got %v, %v", prefixes, err)
		}
		if err != nil {
			return
		}
		for i, p := range prefixes {
			if !p.IsValid() || p != p.Masked() || i > 0 && netipx.PrefixLastIP(prefixes[i-1]).Next() != p.Addr() {
				t.Fatalf("%v is not one run of whole prefixes", prefixes)
			}
		}
		whole := netipx.IPRangeFrom(prefixes[0].Addr(), netipx.PrefixLastIP(prefixes[len(prefixes)-1]))
		if whole.From().Is4In6() || whole.To().Is4In6() {
			return // a wider IPv6 prefix may end in the mapped block, which a range cannot
		}
		if again, err := ParseEntry(whole.String()); err != nil || !slices.Equal(again, prefixes) {
			t.Fatalf("%v read back as %v, %v", prefixes, again, err)
		}
	})
}

func TestContains(t *testing.T) {
	s := mustLoad(t, []string{"192.0.2.5-192.0.2.9", "fe80::/10", "::/64"}, writeList(t, "::ffff:198.51.100.0/120\nfe80::/10"))
	if s.Len() != 5 {
		t.Errorf("Len = %d, want 5", s.Len())
	}
	for text, want := range map[string]bool{
		"192.0.2.4": false, "192.0.2.5": true, "192.0.2.9": true, "192.0.2.10": false,
		"198.51.100.255": true, "::ffff:192.0.2.5": true, "fe80::1%eth0": true,
		"::ffff:203.0.113.7": false, // IPv4, so not in ::/64
		"64:ff9b::c000:205":  false,
		"2002:c000:205::":    false,
	} {
		a := netip.MustParseAddr(text)
		if s.Contains(a) != want {
			t.Errorf("Contains(%s) = %v", a, !want)
		}
		if n := testing.AllocsPerRun(10, func() { s.Contains(a) }); n != 0 {
			t.Errorf("Contains(%s) allocates %v times", a, n)
		}
	}
	if mustLoad(t, []string{"0.0.0.0/0", "::/0"}).Contains(netip.Addr{}) {
		t.Error("the zero Addr is in a set")
	}
}

func TestNoListIsANilSet(t *testing.T) {
	if s := mustLoad(t, nil); s != nil || s.Len() != 0 || s.Contains(netip.IPv6Loopback()) {
		t.Errorf("got %v", s)
	}
}

func TestFaultsNameTheirSettings(t *testing.T) {
	bad := writeList(t, "192.0.2.1\nnonsense\n")
	var faults fault.List
	Load("deny", []string{"x", "192.0.2.1", ""}, "deny_files", []string{bad, bad + ".missing"}, &faults)
	var settings []string
	for _, f := range faults {
		settings = append(settings, f.Setting)
	}
	if want := []string{"deny[0]", "deny[2]", "deny_files[0]", "deny_files[1]"}; !slices.Equal(settings, want) {
		t.Fatalf("faults:\n%v\nwant them in %v", faults.Err(), want)
	}
	if !strings.HasPrefix(faults[2].Problem, bad+`:2: "nonsense": `) {
		t.Errorf("no file, line and value in %q", faults[2].Problem)
	}
}

func TestOversizedFileIsRefusedUnread(t *testing.T) {
	path := writeList(t, "192.0.2.1\n")
	if err := os.Truncate(path, maxFileMiB<<20+1); err != nil {
		t.Fatal(err)
	}
	var faults fault.List
	Load("deny", nil, "deny_files", []string{path}, &faults)
	if len(faults) != 1 || !strings.Contains(faults[0].Problem, "limit of 256 MiB") {
		t.Errorf("got %v", faults.Err())
	}
}
