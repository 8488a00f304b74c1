package dnslimit

import "encoding/binary"

// The wire format is that of RFC 1035, section 4. Package dnsmessage is not used
// since it refuses a dot inside a label, which is legal and which clients choose.
const (
	headerLen     = 12
	optLen        = 11 // EDNS with no options
	maxNameLen    = 255
	maxSubjectLen = 1 + 2 + maxNameLen // kind, type and name

	flagResponse  = 0x80 // in the header's third byte
	flagTruncated = 0x02
	rcodeNXDomain = 3
	pointerMark   = 0xc0

	typeNS       = 2
	typeCNAME    = 5
	typeSOA      = 6
	typePTR      = 12
	typeMX       = 15
	typeSRV      = 33
	typeOPT      = 41
	typeRRSIG    = 46
	optionCookie = 10
)

// A kind says what makes two responses identical. Each leaves out what a forger
// could vary to get the same response again.
type kind byte

const (
	failure  kind = iota // nothing: all errors are alike, and so is what cannot be parsed
	answer               // the name and the type
	wildcard             // the wildcard's parent and the type
	nodata               // the name
	nxdomain             // the zone
	referral             // the delegated zone
	content              // the data in the records; a second account, beside that of an answer or of nodata
)

// A message is what limiting needs to know of a response.
type message struct {
	wire     []byte
	kind     kind
	name     int    // the offset of the name that the kind calls for, or 0
	labels   int    // for a wildcard, how many of the name's last labels count
	qtype    uint16 // if the kind calls for it
	question []byte // nil unless there is exactly one, with no compression
	opt      record // EDNS; zero if there is none
}

type record struct {
	owner  int    // an offset
	fields []byte // type, class and TTL
	data   []byte
	dataAt int // an offset
}

func (r record) is(rtype uint16) bool { return r.fields != nil && be16(r.fields) == rtype }

func be16(b []byte) uint16 { return binary.BigEndian.Uint16(b) }

func isQuery(wire []byte) bool { return len(wire) >= headerLen && wire[2]&flagResponse == 0 }

func parse(wire []byte) message {
	m := message{wire: wire}
	if len(wire) < headerLen {
		return m
	}
	questions, answers, authorities, additionals := int(be16(wire[4:])), int(be16(wire[6:])), int(be16(wire[8:])), int(be16(wire[10:]))
	r := reader{wire: wire, at: headerLen}
	var qtype uint16
	var qlabels int
	for range questions {
		labels, compressed := r.skipName()
		fields := r.take(4)
		if r.failed {
			return m
		}
		if questions == 1 && !compressed {
			m.question, qtype, qlabels = wire[headerLen:r.at], be16(fields), labels
		}
	}

	var soa, ns int
	signedLabels := -1
	for i := range answers + authorities + additionals {
		rec := r.record()
		switch {
		case r.failed:
			return m
		case i < answers:
			// A signature counts the labels of the name that was signed, less a
			// wildcard's star.
			if rec.is(typeRRSIG) && len(rec.data) > 3 && signedLabels < 0 && sameName(wire, rec.owner, headerLen) {
				signedLabels = int(rec.data[3])
			}
		case i < answers+authorities:
			if rec.is(typeSOA) {
				soa = rec.owner
			} else if rec.is(typeNS) {
				ns = rec.owner
			}
		case rec.is(typeOPT):
			m.opt = rec
		}
	}

	switch rcode := m.rcode(); {
	case rcode == rcodeNXDomain:
		m.kind, m.name = nxdomain, soa
	case rcode != 0 || m.question == nil:
	case signedLabels >= 0 && signedLabels < qlabels:
		m.kind, m.name, m.qtype, m.labels = wildcard, headerLen, qtype, signedLabels
	case answers > 0:
		m.kind, m.name, m.qtype = answer, headerLen, qtype
	case ns != 0 && soa == 0:
		m.kind, m.name = referral, ns
	default:
		m.kind, m.name = nodata, headerLen
	}
	return m
}

// appendSubject appends bytes that are the same for identical responses.
func (m *message) appendSubject(b []byte) []byte {
	b = binary.BigEndian.AppendUint16(append(b, byte(m.kind)), m.qtype)
	if m.name == 0 {
		return b
	}
	at := m.name
	if m.kind == wildcard {
		r := reader{wire: m.wire, at: at}
		labels, _ := r.skipName()
		for range labels - m.labels {
			at += 1 + int(m.wire[at])
		}
	}
	return appendName(b, m.wire, at)
}

// emptied returns m's header and question, marked as truncated. An error is not
// marked, since TCP would only repeat it. Of EDNS it keeps the fixed part and
// the cookie, without which a client that sent one would ignore the reply.
func (m *message) emptied() []byte {
	cookie := findOption(m.opt.data, optionCookie)
	b := make([]byte, headerLen, headerLen+len(m.question)+optLen+len(cookie))
	copy(b, m.wire[:4])
	if rcode := m.rcode(); rcode == 0 || rcode == rcodeNXDomain {
		b[2] |= flagTruncated
	}
	if m.question != nil {
		b[5] = 1
		b = append(b, m.question...)
	}
	if m.opt.is(typeOPT) {
		b[11] = 1
		b = append(append(b, 0), m.opt.fields...)
		b = append(binary.BigEndian.AppendUint16(b, uint16(len(cookie))), cookie...)
	}
	return b
}

// rcode returns the response code, whose upper bits are in EDNS.
func (m *message) rcode() int {
	rcode := int(m.wire[3] & 0x0f)
	if m.opt.is(typeOPT) {
		rcode |= int(m.opt.fields[4]) << 4
	}
	return rcode
}

// findOption returns an EDNS option with its code and length, or nil.
func findOption(options []byte, code uint16) []byte {
	for len(options) >= 4 {
		size := 4 + int(be16(options[2:]))
		if size > len(options) {
			break
		}
		if be16(options) == code {
			return options[:size]
		}
		options = options[size:]
	}
	return nil
}
