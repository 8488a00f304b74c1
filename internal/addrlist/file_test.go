package addrlist

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"go4.org/netipx"

	"github.com/weir/weir/internal/fault"
)

// read returns the sorted prefixes of a file named "f".
func read(content string, limit int) (string, fault.List) { return readNamed("f", content, limit) }

func readNamed(name, content string, limit int) (string, fault.List) {
	file, errs := readFile(ParseName(name), strings.NewReader(content), limit)
	if errs != nil {
		return "", errs
	}
	set := file.Set
	var prefixes []netip.Prefix
	for _, r := range set.v4 {
		first, last := address(uint128{0, 0xffff<<32 | uint64(r.first)}), address(uint128{0, 0xffff<<32 | uint64(r.last)})
		prefixes = netipx.IPRangeFrom(first.Unmap(), last.Unmap()).AppendPrefixes(prefixes)
	}
	for _, r := range set.v6 {
		prefixes = netipx.IPRangeFrom(address(r.first), address(r.last)).AppendPrefixes(prefixes)
	}
	return strings.Trim(fmt.Sprint(prefixes), "[]"), errs
}

func address(u uint128) netip.Addr {
	return netip.AddrFrom16([16]byte(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, u.hi), u.lo)))
}

// Each of the formats spells these prefixes.
const listed = "192.0.2.0/24 198.51.100.7/32 2001:db8::/32"

var formats = map[string]string{
	"Cloudflare":    "192.0.2.0/24\n198.51.100.7/32\n2001:db8::/32",
	"FireHOL":       "#\n# level1, für alle <list@example.com>\n#\n192.0.2.0/24\n198.51.100.7\n2001:db8::/32\n",
	"Spamhaus text": "; Expires: Fri, 25 Dec\n; 203.0.113.0/24\n192.0.2.0/24 ; SBL1\n198.51.100.7/32 ; SBL2\n2001:db8::/32;SBL3\n",
	"by hand":       "\n  192.0.2.0 - 192.0.2.255\t\n\n198.51.100.7\u00a0# note; 203.0.113.7\n\u200b2001:DB8::/32#x\n198.51.100.7\n\x1a",
	"spreadsheet":   "\"192.0.2.0/24\",,\n198.51.100.7,,\n,,\n2001:db8::/32;;\n",
	"Spamhaus JSON": `{"cidr":"192.0.2.0/24","sblid":"SBL1","rir":"arin"}
{"cidr":"198.51.100.7\/32","sblid":"SBL2","rir":"arin"}
{"cidr":"2001:db8::/32","sblid":"SBL3","rir":"arin"}
{"type":"metadata","timestamp":1,"records":3}`,
	"AWS": `{
  "syncToken": "1", "createDate": "2026-01-01-00-00-00",
  "prefixes": [
    {"ip_prefix": "192.0.2.0/24", "region": "eu-north-1", "service": "AMAZON"},
    {"ip_prefix": "192.0.2.0/24", "region": "eu-north-1", "service": "EC2"},
    {"ip_prefix": "198.51.100.7/32", "region": "GLOBAL", "service": "S3"}
  ],
  "ipv6_prefixes": [{"ipv6_prefix": "2001:db8::/32", "region": "GLOBAL"}]
}`,
	"Google":         `{"prefixes":[{"ipv4Prefix":"192.0.2.0/24"},{"ipv4Prefix":"198.51.100.7/32"},{"ipv6Prefix":"2001:db8::/32"}]}`,
	"Cloudflare API": `{"result":{"ipv4_cidrs":["192.0.2.0/24","198.51.100.7/32"],"ipv6_cidrs":["2001:db8::/32"]},"success":true,"errors":[]}`,
	"Fastly":         `{"addresses":["192.0.2.0/24","198.51.100.7/32"],"ipv6_addresses":["2001:db8::/32"]}`,
	"GitHub": `{"verifiable_password_authentication":false,"ssh_keys":["ssh-ed25519 AAAA/b-c"],
"hooks":["192.0.2.0/24","2001:db8::/32"],"web":["198.51.100.7/32"],"domains":{"website":["*.example.com"]}}`,
	"Azure": `{"changeNumber":3,"cloud":"Public","values":[
{"name":"Door.Backend","properties":{"region":"","addressPrefixes":["192.0.2.0/24","2001:db8::/32"],"networkFeatures":["API"]}},
{"name":"New","properties":{"addressPrefixes":[],"networkFeatures":null}},
{"name":"Sql","properties":{"addressPrefixes":["198.51.100.7/32"]}}]}`,
	"records":            `{"caller":"203.0.113.9","message":"ok","error":null,"data":[{"v4":"192.0.2.0/24","v6":"2001:db8::/32"},{"v4":"198.51.100.7","v6":null}]}`,
	"JSON lines":         "{\"ip\":\"192.0.2.0/24\",\"message\":\"scan\"}\n{\"ip\":\"198.51.100.7\"}\n{\"ip\":\"2001:db8::/32\"}",
	"keys":               `{"192.0.2.0/24":{"by":"203.0.113.9"},"198.51.100.7":3,"2001:db8::/32":"scan"}`,
	"remarks":            `[{"cidr":"192.0.2.0/24","gateway":"203.0.113.9"},{"cidr":"198.51.100.7"},"2001:db8::/32"]`,
	"counts":             "# IP\tlists\n192.0.2.0\t-\t192.0.2.255\n198.51.100.7\t9\n2001:db8::/32\t-\t2\n",
	"CSV":                "Attacker,seen,note\n192.0.2.0/24,2026-01-02,\"a, b #1\"\n\"198.51.100.7\",10:20:30,203.0.113.9\n2001:db8::/32,,\n",
	"cells of two lines": "ip,\"reason\ngiven\"\n192.0.2.0/24,\"scanner,\nseen \"\"twice\"\"\"\n198.51.100.7, \"reported by\n203.0.113.5, our monitor\n\n<b>\",x\n2001:db8::/32,\"\n# 1\n\"",
	"the same with tabs": "192.0.2.0/24\t\t\"a\n203.0.113.5\"\n198.51.100.7;\"b\n203.0.113.6\"\n2001:db8::/32\n",
	"stray quotes":       "# a,\"b\n; c,\"d\n192.0.2.0/24 ; \"\n198.51.100.7,5\" disk,\"a \"b\" c\"\n2001:db8::/32 # e,\"f\n",
	"semicolons":         "sep=;\nIP-Adresse;Grund\n192.0.2.0/24;a\n198.51.100.7;b\n2001:db8::/32;c\n",
	"headed column":      "IP address\n192.0.2.0/24\n198.51.100.7\n2001:db8::/32\n",
	"JSON array":         "[\n \"192.0.2.0/24\",\n \"198.51.100.7\", \"2001:db8::/32\"\n]\n",
	"joined":             "# mine\n192.0.2.0/24\n\ufeff{\"cidr\":\"198.51.100.7/32\"}{\"type\":\"metadata\"}\n\ufeff2001:db8::/32\n",
}

func inUTF16(s string, order binary.AppendByteOrder) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func TestEveryFormatInEveryEncoding(t *testing.T) {
	for format, text := range formats {
		crlf := strings.ReplaceAll(text, "\n", "\r\n")
		for encoding, content := range map[string]string{
			"UTF-8":        text,
			"BOM and CRLF": "\ufeff" + crlf,
			"CR":           strings.ReplaceAll(text, "\n", "\r"),
			"Latin-1":      strings.ReplaceAll(text, "ü", "\xfc"),
			"UTF-16LE":     inUTF16("\ufeff"+crlf, binary.LittleEndian),
			"UTF-16BE":     inUTF16("\ufeff"+text, binary.BigEndian),
		} {
			if got, errs := read(content, maxEntries); got != listed || errs != nil {
				t.Errorf("%s in %s: got %s, %v", format, encoding, got, errs)
			}
		}
	}
}

func TestBadFiles(t *testing.T) {
	cutInHalf := inUTF16("\ufeff192.0.2.17", binary.LittleEndian)
	for _, tc := range []struct{ content, want string }{
		{"", "f: no entries"},
		{"\ufeff\r\n# nothing today\r\n", "f: no entries"},
		{`{"type":"metadata"}`, "f: no entries"},
		{"[]", "f: no entries"},
		{"\n<!DOCTYPE html>\n192.0.2.1\n", "f:2: this is HTML"},
		{"Too Many Requests", `f:1: "Too Many Requests": want an address`},
		{"\x1f\x8b\x08\x00", "f: this is a compressed file"},
		{"192.0.2.1 # \x00\x00\x00", "f: this is binary"},
		{cutInHalf[:len(cutInHalf)-1], "f:1: \"192.0.2.1\ufffd\": want"},
		{inUTF16("192.0.2.17", binary.LittleEndian), "f: this is binary, damaged, in mixed encodings or in UTF-16 with no byte order mark"},
		{inUTF16("192.0.2.17", binary.BigEndian), "f: this is binary"},
		{"# a\r\n\r\n192.0.2.9-192.0.2.5\r\n", `f:3: "192.0.2.9-192.0.2.5": the range is reversed`},
		{"198.51.100.0/24\n192.0.2.0/242001:db8::/32\n", `f:2: "192.0.2.0/242001:db8::/32": want`},
		{"192.0.2.5;192.0.2.9", `f:1: "192.0.2.5;192.0.2.9": the ";" could start a comment or a second entry`},
		{"192.0.2.5\t192.0.2.9", `f:1: "192.0.2.5\t192.0.2.9": want one entry a line`},
		{"[2001:db8::1]:443", `f:1: "[2001:db8::1]:443": lists ignore ports`},
		{strings.Repeat("9", 1<<20), `f:1: "` + strings.Repeat("9", 100) + `"...: want`},
		{`{"message":"Forbidden"}`, "f:1: a JSON object with no address"},
		{`{"except":{"cidr":"192.0.2.1"}}`, `f:1: "except.cidr" may hold exceptions`},
		{`{"error":"slow down","ip":"192.0.2.1"}`, `f:1: this is an API's error message ("error": "slow down")`},
		{`{"success":false,"seen":["192.0.2.1"]}`, "f:1: this is an API's error"},
		{`{"message":"Forbidden","client":"192.0.2.1"}`, "f:1: this is an API's error"},
		{`[{"start":"192.0.2.1","end":"192.0.2.9"}]`, `f:1: both "start" and "end" hold an address`},
		{"{\"a\":[\"192.0.2.1\",\n\"example.com\"]}", `f:2: "example.com": want`},
		{`{"a":["192.0.2.1"],"b":["2001:db8::1/32"]}`, `f:1: "2001:db8::1/32": host bits`},
		{"Sorry, try later\n192.0.2.1\n", `f:1: "Sorry": want`},
		{"Network Error\n192.0.2.1\n", `f:1: "Network Error": want`},
		{"192.0.2.300,a\n192.0.2.1,b\n", `f:1: "192.0.2.300": want`},
		{"192.0.2.1,\"a\n192.0.2.2,b\n", "f:1: a quoted cell is not closed"},
		{"192.0.2.1,\"a\n192.0.2.2,\"b\"\n192.0.2.3\n", "f:1: a quoted cell is not closed"},
		{"192.0.2.1,\"a\nb\"\nbad,\"c\nd\"\n", `f:3: "bad": want`},
		{"bob,192.0.2.1\n", `f:1: "bob,192.0.2.1": the address is not in the first column`},
		{"192.0.2.0,255.255.255.0", `f:1: "192.0.2.0,255.255.255.0": want one entry a line`},
		{"network,mask\n192.0.2.0,24", `f:2: "192.0.2.0,24": the column "mask" would be ignored`},
		{"{\"cidr\":\"192.0.2.1\"}\n{\"asn\":64496}", "f:2: a JSON object with no address"},
		{"{\"prefixes\":[\n{\"ip_prefix\":\"192.0.2.0/24\"},\n{\"renamed\":\"::1\"}]}", "f:3: a JSON object with no address"},
		{"{\"prefixes\":[\n\n{\"ip_prefix\":\"192.0.2.7/24\"}]}", `f:3: "192.0.2.7/24": host bits`},
		{"{\"prefixes\":[\n{\"ip_prefix\":\"192.0.2.0/24\"}", "f:2: the JSON is cut short"},
		{"{\"cidr\":\"192.0.2.1\"}\n{cidr: 1}", "f:2: not valid JSON"},
		{`{"cidr":"192.0.2.1","cidr":"192.0.2.2"}`, `f:1: "cidr" appears twice`},
		{`[{"cidr":7}]`, "f:1: 7: want an address"},
		{strings.Repeat(`{"a":`, 1000), "f:1: JSON nested more than 16 deep"},
	} {
		if _, errs := read(tc.content, maxEntries); len(errs) != 1 || !strings.HasPrefix(errs[0].Error(), tc.want) {
			t.Errorf("%.60q: got %v; want %s", tc.content, errs, tc.want)
		}
	}
}

func TestOptions(t *testing.T) {
	for _, tc := range []struct{ options, content, want string }{
		{"#select=hooks", formats["GitHub"], "192.0.2.0/24 2001:db8::/32"},
		{"#select=service:s3", formats["AWS"], "198.51.100.7/32"},
		{"#select=region:GLOBAL#select=ipv6_prefixes", formats["AWS"], "2001:db8::/32"},
		{"#select=name:Door.Backend", formats["Azure"], "192.0.2.0/24 2001:db8::/32"},
		{"#select=tags:b", `[{"cidr":"192.0.2.1","tags":["a","b"]},{"cidr":"192.0.2.3","tags":["a"]}]`, "192.0.2.1/32"},
		{"#select=end", `[{"start":"192.0.2.1","end":"192.0.2.9"}]`, "192.0.2.9/32"},
		{"#select=note:a, b", "ip,id,note\n192.0.2.1,#1,\"a, b\"\n192.0.2.3,#2,a\n", "192.0.2.1/32"},
		{"#select=hook", formats["GitHub"], `[f: #select matches none of its 3 entries; check the key and the value; it has addresses under "hooks", "web"]`},
		{"#may_be_empty", "# nobody\n", ""},
		{"#may_be_empty", "ip,reason\n", ""},
		{"#may_be_empty", `{"banned":[]}`, ""},
		{"#may_be_empty", `{"message":"Forbidden"}`, "[f:1: " + errNoAddress.Error() + "]"},
		{"#may_be_empty", "Sorry, try later", `[f:1: "Sorry": ` + errSyntax.Error() + "]"},
	} {
		got, errs := readNamed("f"+tc.options, tc.content, maxEntries)
		if errs != nil {
			got = fmt.Sprint(errs)
		}
		if got != tc.want {
			t.Errorf("%s of %.50q: got %s; want %s", tc.options, tc.content, got, tc.want)
		}
	}
	if got := ParseName("a#b/c#1.txt#may_be_empty").Path; got != "a#b/c#1.txt" {
		t.Errorf("the path is %q", got)
	}
}

func TestAChunkMayEndAnywhere(t *testing.T) {
	for _, format := range []string{"joined", "cells of two lines", "Spamhaus JSON", "AWS", "by hand"} {
		text := strings.ReplaceAll(formats[format]+strings.Repeat("\n", 200), "\n", "\r\n")
		for cut := range len(formats[format]) + 4 {
			content := "#" + strings.Repeat(" ", chunkSize-cut-2) + "\n" + text
			if got, errs := read(content, maxEntries); got != listed {
				t.Fatalf("%s, cut at %d: got %s, %v", format, cut, got, errs)
			}
			want := fmt.Sprintf("f:%d: ", 1+strings.Count(content, "\n"))
			if _, errs := read(content+"bad", maxEntries); len(errs) != 1 || !strings.HasPrefix(errs[0].Error(), want) {
				t.Fatalf("%s, cut at %d: got %v; want %s", format, cut, errs, want)
			}
		}
	}
}

func TestReadingStopsAfterTenBadLines(t *testing.T) {
	_, errs := read(strings.Repeat("192.0.2.1\nbad\n", 50), maxEntries)
	if len(errs) != 10 || !strings.HasPrefix(errs[9].Error(), "f:20: ") {
		t.Errorf("got %v", errs.Err())
	}
}

func TestEntryLimit(t *testing.T) {
	const two = "192.0.2.1\n192.0.2.5-192.0.2.9\n"
	if _, errs := read(two, 2); errs != nil {
		t.Errorf("at the limit: %v", errs)
	}
	_, errs := read(two+two, 2)
	if len(errs) != 1 || !strings.HasPrefix(errs[0].Error(), "f:3: the list is over the limit of 2 entries") {
		t.Errorf("past the limit: %v", errs)
	}
}

// endless repeats its text, and counts the bytes.
type endless struct {
	text string
	read int
}

func (e *endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = e.text[(e.read+i)%len(e.text)]
	}
	e.read += len(p)
	return len(p), nil
}

func TestAnEndlessLineIsRefusedEarly(t *testing.T) {
	for _, tc := range []struct{ start, repeated, want string }{
		{"", "192.0.2.7,", "f:1: the line is over the limit of 1 MiB"},
		{"192.0.2.7\n# ", "x", "f:2: the line is over the limit of 1 MiB"},
		{`192.0.2.7,"`, "x\n", "f:1: a quoted cell is not closed"},
		{`["`, "x", "f:1: not valid JSON: a value is over the limit of 1 MiB"},
		{`{"192.0.2.7":[`, "1,", "f:1: not valid JSON: a value is over the limit of 1 MiB"},
	} {
		rest := &endless{text: tc.repeated}
		_, errs := readFile(ParseName("f"), io.MultiReader(strings.NewReader(tc.start), io.LimitReader(rest, 250<<20)), maxEntries)
		if len(errs) != 1 || !strings.HasPrefix(errs[0].Error(), tc.want) || rest.read > 4*maxRow {
			t.Errorf("%s%s...: got %v after %d bytes; want %s", tc.start, tc.repeated, errs, rest.read, tc.want)
		}
	}
	if got, errs := read("["+strings.Repeat(`"192.0.2.7",`, maxRow/8)+`"192.0.2.7"]`, maxEntries); got != "192.0.2.7/32" {
		t.Errorf("a long line of JSON: got %s, %v", got, errs)
	}
}

func TestACloudsWholeFileCanBeDeniedButNotAllowedOrTrusted(t *testing.T) {
	for selector, content := range map[string]string{
		"service:S3": formats["AWS"],
		"scope:a":    `{"prefixes":[{"ipv4Prefix":"192.0.2.0/24","service":"Google Cloud","scope":"a"}]}`,
		"name:Sql":   strings.Replace(formats["Azure"], "Door.Backend", "AzureCloud.westus", 1),
		"hooks":      strings.Replace(formats["GitHub"], `"web"`, `"actions"`, 1),
		"tags:OSN":   `{"regions":[{"cidrs":[{"cidr":"192.0.2.0/24","tags":["OCI"]},{"cidr":"198.51.100.0/24","tags":["OSN"]}]}]}`,
	} {
		path := filepath.Join(t.TempDir(), "ranges.json")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		var whole, fine fault.List
		LoadTrusted("", nil, &whole, path)
		Load("", nil, "allow_files", []string{path}, &whole)
		LoadTrusted("", nil, &fine, path+"#select="+selector)
		Load("", nil, "deny_files", []string{path}, &fine)
		if len(whole) != 2 || !strings.Contains(whole.Err().Error(), "#select=") || len(fine) > 0 {
			t.Errorf("%s: whole: %v; selected or denied: %v", selector, whole.Err(), fine.Err())
		}
	}
}

func FuzzFile(f *testing.F) {
	for _, text := range formats {
		f.Add(text)
	}
	f.Add(inUTF16(formats["FireHOL"], binary.BigEndian))
	f.Fuzz(func(t *testing.T, content string) {
		selected, _ := readNamed("f#select=region:GLOBAL", content, maxEntries)
		if selected != "" && !strings.ContainsAny(content, "\\\x00gG") {
			t.Fatalf("selected %s without the value", selected)
		}
		got, errs := read(content, maxEntries)
		if errs != nil {
			for _, err := range errs {
				if msg := fmt.Sprint(err); !strings.HasPrefix(msg, "f:") || strings.Contains(msg, "\n") || len(msg) > 1000 {
					t.Fatalf("want one short line that names the file: %q", msg)
				}
			}
			return
		}
		if got == "" {
			t.Fatal("an empty list loaded")
		}
		if strings.Contains(got, "::ffff:") {
			return // a piece of a wide IPv6 range, which would read back as IPv4
		}
		if again, errs := read(strings.ReplaceAll(got, " ", "\r\n"), maxEntries); again != got || errs != nil {
			t.Fatalf("%s read back as %s, %v", got, again, errs)
		}
	})
}
