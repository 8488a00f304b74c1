package dnslimit

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	dns "golang.org/x/net/dns/dnsmessage"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/udpguard"
)

var (
	victim    = netip.MustParseAddr("198.51.100.7")
	neighbour = netip.MustParseAddr("198.51.100.200")
	bystander = netip.MustParseAddr("203.0.113.7")
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A rig is a limiter with a clock and a log of its own.
type rig struct {
	*Limiter
	now time.Time
	log bytes.Buffer
}

func newRig(c Config) *rig {
	r := new(rig)
	guard := must(udpguard.New(udpguard.Config{},
		admission.WithClock(func() time.Time { return r.now }), admission.WithLogger(slog.New(slog.NewTextHandler(&r.log, nil)))))
	r.Limiter = must(New(guard, c))
	return r
}

func (r *rig) wait(d time.Duration) { r.now = r.now.Add(d) }

// send returns a letter for each of n responses: full, slipped or dropped.
func (r *rig) send(to netip.Addr, n int, response func(i int) dns.Message) string {
	var fates strings.Builder
	for i := range n {
		wire := pack(response(i))
		switch out := r.Limit(to, wire); {
		case out == nil:
			fates.WriteByte('d')
		case &out[0] == &wire[0]:
			fates.WriteByte('F')
		default:
			fates.WriteByte('s')
		}
	}
	return fates.String()
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func pack(m dns.Message) []byte { return must(m.Pack()) }

func rr(name string, body dns.ResourceBody) dns.Resource {
	return dns.Resource{Header: dns.ResourceHeader{Name: dns.MustNewName(name), Class: dns.ClassINET}, Body: body}
}

func edns(rcode dns.RCode, options ...dns.Option) []dns.Resource {
	r := dns.Resource{Body: &dns.OPTResource{Options: options}}
	_ = r.Header.SetEDNS0(1232, rcode, true)
	return []dns.Resource{r}
}

func empty(name string, qtype dns.Type) dns.Message {
	return dns.Message{
		Header:      dns.Header{ID: 7, Response: true, Authoritative: true},
		Questions:   []dns.Question{{Name: dns.MustNewName(name), Type: qtype, Class: dns.ClassINET}},
		Additionals: edns(0),
	}
}

func large(name string) dns.Message {
	m := empty(name, dns.TypeTXT)
	m.Answers = []dns.Resource{rr(name, &dns.TXTResource{TXT: slices.Repeat([]string{strings.Repeat("x", 225)}, 5)})}
	return m
}

// signed adds a signature that was made for a name of so many labels.
func signed(m dns.Message, owner string, labels byte) dns.Message {
	m.Answers = append(m.Answers, rr(owner, &dns.UnknownResource{Type: typeRRSIG, Data: []byte{0, 16, 13, labels, 0}}))
	return m
}

func negative(name, zone string, qtype dns.Type, rcode dns.RCode) dns.Message {
	m := empty(name, qtype)
	m.RCode, m.Authorities = rcode, []dns.Resource{
		rr(zone, &dns.NSResource{NS: dns.MustNewName("ns." + zone)}),
		rr(zone, &dns.SOAResource{NS: dns.MustNewName("ns." + zone), MBox: dns.MustNewName("admin." + zone)}),
	}
	return m
}

func delegated(name, zone string) dns.Message {
	m := empty(name, dns.TypeA)
	m.Authorities = []dns.Resource{rr(zone, &dns.NSResource{NS: dns.MustNewName("ns." + zone)})}
	return m
}

func failed(name string, rcode dns.RCode) dns.Message {
	m := empty(name, dns.TypeA)
	m.RCode, m.Additionals = rcode&0xf, edns(rcode)
	return m
}

func under(zone string, i int) string { return fmt.Sprintf("r%d.%s", i, zone) }

func same(int) dns.Message { return large("big.weir.test.") }
func missing(i int) dns.Message {
	return negative(under("weir.test.", i), "weir.test.", dns.TypeA, dns.RCodeNameError)
}
func unsignedWildcard(i int) dns.Message { return large(under("weir.test.", i)) }
func distinct(i int) dns.Message {
	m := unsignedWildcard(i)
	m.Answers[0].Body.(*dns.TXTResource).TXT[0] = fmt.Sprintf("%225d", i)
	return m
}
func signedWildcard(i int) dns.Message { return signed(unsignedWildcard(i), under("weir.test.", i), 2) }
