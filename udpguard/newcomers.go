package udpguard

import (
	"hash/maphash"
	"net/netip"
	"time"

	"github.com/weir/weir/admission"
)

// A newcomer is a stranger that was admitted without a session: what it may be
// sent, and what its session would start with.
type newcomer struct {
	peer    netip.AddrPort
	local   netip.Addr
	hint    admission.Hint
	idle    time.Duration
	credit  int64
	expires admission.Instant
}

// newcomers holds the latest of them, so that a read loop can answer what it has
// just read. It never refuses one and never grows: a newcomer overwrites the
// oldest in its row, which on average is 16,384 newcomers old.
type newcomers struct {
	rows *[2048][8]newcomer // nil until the first is added
}

var newcomerSeed = maphash.MakeSeed()

func (n *newcomers) row(peer netip.AddrPort) []newcomer {
	return n.rows[maphash.Comparable(newcomerSeed, peer)%uint64(len(n.rows))][:]
}

// find returns peer's entry, or nil.
func (n *newcomers) find(peer netip.AddrPort, now admission.Instant) *newcomer {
	if n.rows == nil {
		return nil
	}
	row := n.row(peer)
	for i := range row {
		if row[i].peer == peer && row[i].expires > now {
			return &row[i]
		}
	}
	return nil
}

// add stores entry, and adds to it the credit that its peer has left.
func (n *newcomers) add(entry newcomer, now admission.Instant) {
	if n.rows == nil {
		n.rows = new([2048][8]newcomer)
	}
	// The row is kept newest first, since a clock can give many the same time.
	row := n.row(entry.peer)
	replaced := len(row) - 1
	for i := range row {
		if row[i].peer == entry.peer && row[i].expires > now {
			entry.credit, replaced = min(entry.credit+row[i].credit, maxCredit), i
			break
		}
	}
	copy(row[1:], row[:replaced])
	row[0] = entry
}

func (n *newcomers) forget(peer netip.AddrPort, now admission.Instant) {
	if entry := n.find(peer, now); entry != nil {
		*entry = newcomer{}
	}
}
