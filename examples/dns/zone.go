package main

import (
	"errors"
	"slices"
	"strings"

	dns "golang.org/x/net/dns/dnsmessage"
)

const (
	origin = "weir.test."

	plainSize = 512  // the largest datagram without EDNS
	ednsSize  = 1232 // the largest that is safe from fragmentation
)

func record(name string, rtype dns.Type, body dns.ResourceBody) dns.Resource {
	return dns.Resource{Header: dns.ResourceHeader{Name: dns.MustNewName(name), Type: rtype, Class: dns.ClassINET, TTL: 300}, Body: body}
}

var (
	soa = record(origin, dns.TypeSOA, &dns.SOAResource{
		NS: dns.MustNewName("www." + origin), MBox: dns.MustNewName("admin." + origin),
		Serial: 1, Refresh: 3600, Retry: 600, Expire: 86400, MinTTL: 300,
	})
	zone = []dns.Resource{
		soa,
		record("www."+origin, dns.TypeA, &dns.AResource{A: [4]byte{192, 0, 2, 1}}),
		record("big."+origin, dns.TypeTXT, &dns.TXTResource{TXT: slices.Repeat([]string{strings.Repeat("x", 225)}, 5)}),
	}
)

// respond returns the packed response to a packed query.
func respond(query []byte, overUDP bool) ([]byte, error) {
	var q dns.Message
	if err := q.Unpack(query); err != nil {
		return nil, err
	}
	if q.Response || q.OpCode != 0 || len(q.Questions) != 1 {
		return nil, errors.New("not a query with one question")
	}
	m := lookUp(q.Questions[0])
	m.ID, m.Response, m.RecursionDesired = q.ID, true, q.RecursionDesired

	room := plainSize
	if i := slices.IndexFunc(q.Additionals, func(r dns.Resource) bool { return r.Header.Type == dns.TypeOPT }); i >= 0 {
		room = min(max(int(q.Additionals[i].Header.Class), plainSize), ednsSize)
		opt := dns.Resource{Body: &dns.OPTResource{}}
		if err := opt.Header.SetEDNS0(ednsSize, dns.RCodeSuccess, false); err != nil {
			return nil, err
		}
		m.Additionals = []dns.Resource{opt}
	}
	response, err := m.Pack()
	if overUDP && len(response) > room {
		m.Truncated, m.Answers, m.Authorities = true, nil, nil
		return m.Pack()
	}
	return response, err
}

func lookUp(q dns.Question) dns.Message {
	m, name := dns.Message{Questions: []dns.Question{q}}, strings.ToLower(q.Name.String())
	if q.Class != dns.ClassINET || !strings.HasSuffix("."+name, "."+origin) {
		m.RCode = dns.RCodeRefused
		return m
	}
	m.Authoritative, m.RCode = true, dns.RCodeNameError
	for _, r := range zone {
		if r.Header.Name.String() != name {
			continue
		}
		m.RCode = dns.RCodeSuccess
		if r.Header.Type == q.Type {
			m.Answers = append(m.Answers, r)
		}
	}
	if len(m.Answers) == 0 {
		m.Authorities = []dns.Resource{soa} // tells the limiter which zone lacks the name
	}
	return m
}
