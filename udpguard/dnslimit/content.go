package dnslimit

import (
	"cmp"
	"hash/maphash"
)

// harmlessGrowth is how many times larger than its query a response may be and
// count only by its name. It is what QUIC allows an unproved address, and spares
// the many real names that share one address record.
const harmlessGrowth = 3

// mayHideWildcard reports whether m counts by its name, which a forger can vary
// under a wildcard, and is large enough for that to pay.
func (m *message) mayHideWildcard() bool {
	query := headerLen + len(m.question)
	if m.opt.is(typeOPT) {
		query += optLen
	}
	return (m.kind == answer || m.kind == nodata) && len(m.wire) > harmlessGrowth*query
}

// hashContent hashes the data of m's answers, or with none, of its authorities.
// It leaves out what can differ between the names under one wildcard: owners,
// TTLs, order, compression, signatures, and the aliases that lead to other data.
func (m *message) hashContent(seed maphash.Seed) uint64 {
	r := reader{wire: m.wire, at: headerLen + len(m.question)}
	var data, aliases uint64
	for range cmp.Or(be16(m.wire[6:]), be16(m.wire[8:])) {
		switch rec := r.record(); {
		case rec.is(typeRRSIG):
		case rec.is(typeCNAME):
			aliases += m.hashData(seed, rec)
		default:
			data += m.hashData(seed, rec)
		}
	}
	return cmp.Or(data, aliases)
}

// hashData expands the name in the types that servers compress, since a pointer
// moves with the length of the question.
func (m *message) hashData(seed maphash.Seed, rec record) uint64 {
	var name int // its offset in the data
	switch be16(rec.fields) {
	case typeNS, typeCNAME, typePTR:
	case typeSOA:
		name = rec.owner - rec.dataAt // the zone stands for all of it
	case typeMX:
		name = 2
	case typeSRV:
		name = 6
	default:
		return maphash.Bytes(seed, rec.data)
	}
	var room [maxNameLen]byte
	return maphash.Bytes(seed, appendName(room[:0], m.wire, rec.dataAt+name))
}
