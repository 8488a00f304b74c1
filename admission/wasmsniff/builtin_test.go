package wasmsniff

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/admission"
)

// A tape is a connection whose peer has said all that it will.
type tape struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (c *tape) Read(b []byte) (int, error)  { return c.in.Read(b) }
func (c *tape) Write(b []byte) (int, error) { return c.out.Write(b) }

// realHello returns what crypto/tls sends first.
func realHello(tb testing.TB, cfg *tls.Config) []byte {
	tb.Helper()
	conn := &tape{in: strings.NewReader("")}
	if err := tls.Client(conn, cfg).Handshake(); !errors.Is(err, io.EOF) {
		tb.Fatal(err)
	}
	return conn.out.Bytes()
}

// realServerName returns the name that a crypto/tls server reads in first.
func realServerName(first []byte) (name string, ok bool) {
	_ = tls.Server(&tape{in: bytes.NewReader(first)}, &tls.Config{
		GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
			name, ok = info.ServerName, true
			return nil, io.EOF
		},
	}).Handshake() // it always fails
	return name, ok
}

func vector(parts ...string) string {
	s := strings.Join(parts, "")
	return string(binary.BigEndian.AppendUint16(nil, uint16(len(s)))) + s
}

func serverName(name string) string { return "\x00\x00" + vector(vector("\x00", vector(name))) }
func padding(n int) string          { return "\x00\x15" + vector(strings.Repeat("\x00", n)) }

// helloStart is a version, a random, no session, one cipher and no compression.
var helloStart = "\x03\x03" + strings.Repeat("r", 32) + "\x00" + vector("\x13\x01") + "\x01\x00"

func message(body string) []byte        { return []byte("\x01\x00" + vector(body)) }
func hello(extensions ...string) []byte { return message(helloStart + vector(extensions...)) }

func records(message []byte, size int) (out []byte) {
	for part := range slices.Chunk(message, size) {
		out = append(out, "\x16\x03\x01"+vector(string(part))...)
	}
	return out
}

func wireGuardMessage(kind uint32, size int) []byte {
	return append(binary.LittleEndian.AppendUint32(nil, kind), make([]byte, size-4)...)
}

func TestTLSReadsRealHellos(t *testing.T) {
	s := newSet(t, Config{Modules: []Module{TLS()}})
	for name, tt := range map[string]struct {
		cfg  *tls.Config
		host string
	}{
		"TLS 1.3":    {&tls.Config{ServerName: "shop.example", NextProtos: []string{"h2"}}, "shop.example"},
		"TLS 1.2":    {&tls.Config{ServerName: "Old_1.Example", MaxVersion: tls.VersionTLS12}, "old_1.example"},
		"TLS 1.0":    {&tls.Config{ServerName: "a-z.example", MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS10}, "a-z.example"},
		"by address": {&tls.Config{ServerName: "192.0.2.1"}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			sent := realHello(t, tt.cfg)
			for _, first := range [][]byte{sent, records(sent[5:], 50)} {
				for n := range first {
					expect(t, s, first[:n], admission.Hint{})
				}
				expect(t, s, first, recognised(tt.host, "tls"))
				expect(t, s, slices.Concat(first, []byte("\x14\x03\x03\x00\x01\x01")), recognised(tt.host, "tls"))
			}
		})
	}
}

var oddHellos = func() map[string]struct {
	first []byte
	want  admission.Hint
} {
	name, long := serverName("a.example"), strings.Repeat("n", 255)
	named, nameless := recognised("a.example", "tls"), recognised("", "tls")
	record := func(message []byte) []byte { return records(message, 16384) }
	return map[string]struct {
		first []byte
		want  admission.Hint
	}{
		"HTTP":                   {[]byte("GET / HTTP/1.1\r\nHost: a.example\r\n\r\n"), admission.Hint{}},
		"a ServerHello":          {record([]byte("\x02\x00\x00\x00")), admission.Hint{}},
		"no extensions":          {record(message(helloStart)), nameless},
		"empty extensions":       {record(hello()), nameless},
		"one-byte records":       {records(hello(name), 1), named},
		"name last":              {record(hello(padding(3000), name)), named},
		"longest name":           {record(hello(serverName(long))), recognised(long, "tls")},
		"too long, name shown":   {record(hello(name, padding(9000))), named},
		"too long, name unseen":  {record(hello(padding(9000), name)), admission.Hint{}},
		"too long, name cut":     {record(hello(padding(4027), name)), admission.Hint{}},
		"empty message":          {record(message("")), rejected},
		"ciphers overrun":        {record(message(helloStart[:35] + "\xff\xff")), rejected},
		"extensions overrun":     {record(message(helloStart + "\xff\xff" + name)), rejected},
		"extension overruns":     {record(hello(name, "\x00\x15\xff\xff")), rejected},
		"bytes after extensions": {record(message(helloStart + vector() + name)), rejected},
		"two extensions":         {record(hello(name, serverName("b.example"))), rejected},
		"two names":              {record(hello("\x00\x00" + vector(vector("\x00", vector("a"), "\x00", vector("b"))))), rejected},
		"empty name":             {record(hello(serverName(""))), rejected},
		"overlong name":          {record(hello(serverName(long + "n"))), rejected},
		"name with a newline":    {record(hello(serverName("a\n.example"))), rejected},
		"name with a slash":      {record(hello(serverName("a/b"))), rejected},
		"interrupted":            {append(record(hello(name)[:20]), "\x17\x03\x03\x00\x01x"...), rejected},
	}
}()

func TestTLSJudgesOddHellos(t *testing.T) {
	s := newSet(t, Config{Modules: []Module{TLS()}})
	for name, tt := range oddHellos {
		t.Run(name, func(t *testing.T) { expect(t, s, tt.first, tt.want) })
	}
}

// FuzzTLS checks that no input makes the module fail, and that a peer cannot
// show one name to the module and another to crypto/tls.
func FuzzTLS(f *testing.F) {
	f.Add(realHello(f, &tls.Config{ServerName: "a.example", MaxVersion: tls.VersionTLS12}))
	for _, tt := range oddHellos {
		f.Add(tt.first)
	}
	s := newSet(f, Config{Modules: []Module{TLS(), WireGuard()}})
	f.Fuzz(func(t *testing.T, first []byte) {
		hint, err := s.Sniff(first)
		if err != nil {
			t.Fatal(err)
		}
		if name, ok := realServerName(first); ok && hint.Key == "tls" && hint.Host != strings.ToLower(name) {
			t.Errorf("the hint says %q and crypto/tls %q", hint.Host, name)
		}
	})
}

func TestWireGuardWantsTypeAndLengthToAgree(t *testing.T) {
	s := newSet(t, Config{Modules: []Module{WireGuard()}})
	expect(t, s, wireGuardMessage(1, 148), recognised("", "wireguard"))
	expect(t, s, wireGuardMessage(2, 92), recognised("", "wireguard"))
	for _, first := range [][]byte{
		nil, {1}, wireGuardMessage(1, 147), wireGuardMessage(1, 149), wireGuardMessage(1, 92),
		wireGuardMessage(2, 148), wireGuardMessage(4, 148), wireGuardMessage(1<<24|1, 148),
	} {
		expect(t, s, first, admission.Hint{})
	}
}
