package dnslimit

import (
	"bytes"
	"hash/maphash"
	"slices"
	"testing"

	dns "golang.org/x/net/dns/dnsmessage"
)

func subject(wire []byte) string {
	m := parse(wire)
	return string(m.appendSubject(nil))
}

const badCookie dns.RCode = 23

func identicalResponses() [][]dns.Message {
	const zone, nx = "weir.test.", dns.RCodeNameError
	address := empty("big."+zone, dns.TypeA)
	address.Answers = []dns.Resource{rr("big."+zone, &dns.AResource{})}
	return [][]dns.Message{
		{large("big." + zone), large("BiG.wEIR.test."), signed(large("big."+zone), "big."+zone, 3)},
		{address},
		{large("www." + zone), signed(large("www."+zone), zone, 2)}, // the signature of an alias's target
		{signedWildcard(1), signedWildcard(2), signed(large("a.b.WEIR.test."), "a.b."+zone, 2)},
		{signed(large("a.b."+zone), "a.b."+zone, 3)},
		{negative("big."+zone, zone, dns.TypeMX, 0), negative("big."+zone, zone, dns.TypeSRV, 0)},
		{negative("www."+zone, zone, dns.TypeMX, 0)},
		{missing(1), missing(2), negative("a.b.WEIR.test.", "WEIR.test.", dns.TypeMX, nx)},
		{negative("a.other.test.", "other.test.", dns.TypeA, nx)},
		{failed("a."+zone, nx), failed("b.other.test.", nx)}, // no zone is named
		{delegated("a.sub."+zone, "sub."+zone), delegated("b.sub."+zone, "sub."+zone)},
		{delegated("a.sub2."+zone, "sub2."+zone)},
		{failed("a.", dns.RCodeRefused), failed("b.", dns.RCodeServerFailure), failed("c.", badCookie), failed("d.", 16), failed("e.", 19), {Header: dns.Header{Response: true}}},
	}
}

func TestWhichResponsesAreIdentical(t *testing.T) {
	seen := map[string]int{}
	for i, group := range identicalResponses() {
		first := subject(pack(group[0]))
		if other, found := seen[first]; found {
			t.Errorf("groups %d and %d are both %q", other, i, first)
		}
		seen[first] = i
		for j, m := range group {
			if got := subject(pack(m)); got != first {
				t.Errorf("response %d of group %d is %q, want %q", j, i, got, first)
			}
		}
	}
}

func TestADotInsideALabelIsAnOrdinaryName(t *testing.T) {
	m := parse(bytes.ReplaceAll(pack(large("a-b.weir.test.")), []byte("a-b"), []byte("a.b")))
	if m.kind != answer || !bytes.Contains(m.emptied(), []byte("\x03a.b")) {
		t.Errorf("kind %d, slips as %q", m.kind, m.emptied())
	}
}

func TestWhatSlips(t *testing.T) {
	cookie, padding := dns.Option{Code: optionCookie, Data: make([]byte, 24)}, dns.Option{Code: 12, Data: make([]byte, 300)}
	padded, plain := same(0), same(0)
	padded.Additionals, plain.Additionals = edns(0, padding, cookie), nil
	for _, c := range []struct {
		response    dns.Message
		truncated   bool
		additionals []dns.Resource
	}{
		{same(0), true, edns(0)},
		{plain, true, nil},
		{padded, true, edns(0, cookie)},
		{missing(0), true, edns(0)},
		{failed("a.", dns.RCodeRefused), false, edns(0)},
		{failed("a.", badCookie), false, edns(badCookie)},
	} {
		want := dns.Message{Header: c.response.Header, Questions: c.response.Questions, Additionals: c.additionals}
		want.Truncated = c.truncated
		if m := parse(pack(c.response)); !bytes.Equal(m.emptied(), pack(want)) {
			t.Errorf("got  %x\nwant %x", m.emptied(), pack(want))
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, m := range slices.Concat(identicalResponses()...) {
		f.Add(pack(m))
	}
	f.Add([]byte("\x00\x00\x80\x03\x00\x00\x00\x00\x00\x01\x00\x00\xc0\x0c\x00\x06\x00\x01\x00\x00\x00\x00\x00\x00")) // a name that points to itself
	f.Fuzz(func(t *testing.T, wire []byte) {
		if n := len(subject(wire)); n > maxSubjectLen {
			t.Fatalf("a subject of %d bytes", n)
		}
		if len(wire) < headerLen {
			return
		}
		m := parse(wire)
		if m.mayHideWildcard() {
			m.hashContent(maphash.MakeSeed())
		}
		slip := m.emptied()
		if len(slip) > len(wire) {
			t.Fatalf("%d bytes slip as %d", len(wire), len(slip))
		}
		var before, after dns.Message
		if before.Unpack(wire) != nil {
			return
		}
		if err := after.Unpack(slip); err != nil || after.ID != before.ID || len(after.Answers)+len(after.Authorities) > 0 {
			t.Fatalf("slips as %+v, %v", after, err)
		}
		if len(after.Questions) > 0 && after.Questions[0] != before.Questions[0] {
			t.Fatalf("the question %v became %v", before.Questions, after.Questions)
		}
	})
}
