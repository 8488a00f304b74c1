package dnslimit

import (
	"fmt"
	"strings"
	"testing"

	dns "golang.org/x/net/dns/dnsmessage"
)

// scrambled varies a name's length, depth and case.
func scrambled(i int) string {
	return fmt.Sprintf("%s%d.%s", strings.Repeat("a.", i%7), i, [...]string{"weir.test.", "WEIR.test.", "weir.TEST."}[i%3])
}

func TestRandomNamesUnderAWildcardGetNoMoreThanOneName(t *testing.T) {
	for shape, response := range map[string]func(name string, i int) dns.Message{
		"text": func(name string, _ int) dns.Message { return large(name) },
		"signed for each name": func(name string, i int) dns.Message {
			m := large(name)
			m.Answers = append(m.Answers, rr(name, &dns.UnknownResource{Type: typeRRSIG, Data: fmt.Append([]byte{0, 16, 13, 99}, i)}))
			return m
		},
		"an alias made from the name": func(name string, _ int) dns.Message {
			m := large(name)
			m.Answers = append(m.Answers, rr(name, &dns.CNAMEResource{CNAME: dns.MustNewName(name + "example.")}))
			return m
		},
		"compressed names in rotation": func(name string, i int) dns.Message {
			m := empty(name, dns.TypeMX)
			for j := range 40 {
				record := rr(name, &dns.MXResource{MX: dns.MustNewName(fmt.Sprintf("mx%d.weir.test.", (i+j)%40))})
				record.Header.TTL = uint32(i)
				m.Answers = append(m.Answers, record)
			}
			return m
		},
		"no data, with a proof": func(name string, _ int) dns.Message {
			m := negative(name, "weir.test.", dns.TypeMX, 0)
			m.Authorities = append(m.Authorities, rr("*.weir.test.", &dns.UnknownResource{Type: 47, Data: make([]byte, 600)}))
			return m
		},
	} {
		one := flood(newRig(Config{}), 100, func(i int) dns.Message { return response(scrambled(1000), i) })
		random := flood(newRig(Config{}), 100, func(i int) dns.Message { return response(scrambled(1000+i), i) })
		if t.Logf("%s: %.2f, and %.2f for one name", shape, random, one); random > 1.2*one {
			t.Errorf("%s: amplified %.2f times, against %.2f for one name", shape, random, one)
		}
	}
}

func TestRealNamesAreNotTakenForAWildcard(t *testing.T) {
	hosted := func(i int) dns.Message {
		m := empty(scrambled(i), dns.TypeA)
		m.Answers = []dns.Resource{rr(scrambled(i), &dns.AResource{A: [4]byte{192, 0, 2, 1}})}
		return m
	}
	noIPv6 := func(i int) dns.Message { return negative(under("weir.test.", i), "weir.test.", dns.TypeAAAA, 0) }
	for _, response := range []func(int) dns.Message{hosted, noIPv6, distinct} {
		expect(t, newRig(Config{}).send(victim, 100, response), strings.Repeat("F", 100))
	}
}
