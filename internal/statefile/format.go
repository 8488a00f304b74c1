// Package statefile reads and writes the state file. It knows the records of trackers,
// and nothing of gates.
//
// The file PATH is written as PATH.new and renamed. Its process holds a lock on
// PATH.lock, which stays.
//
// # Version 1
//
// A word is 8 bytes, little-endian, and a number is an unsigned varint. Times are in
// Unix nanoseconds. The file has, in order:
//
//  1. The line "weir state 1".
//  2. An [Operator], as a line of JSON.
//  3. For each limit: a [Limit], as a line of JSON; the time of the save, in one word;
//     the seed, in four; its records; and a zero byte.
//  4. The CRC-32C of all that, in 4 bytes, little-endian.
//
// A record has these parts, in order:
//
//	part   when      holds
//	flags  always    a byte: 1 key, 2 overflow row, 4 new pace, 8 ban, 16 the ban is
//	                 shadowed, 32 the debt came from a row
//	hash   key       a word; 0 for a global limit
//	row    row       two numbers, its index and how many rows there are; four words,
//	                 a Bloom filter of the keys that drew on it
//	pace   new pace  three numbers, which hold for later records too: 0 rate, 1 fixed,
//	                 2 sliding or 3 calendar; the period; a rate's count, or 0
//	end    always    a word: when nothing is owed any more, or 0
//	ban    ban       a word: when the ban ends
//	rest   rate      a number: the debt ends this many parts of a nanosecond, out of
//	                 the count, before the end
//	spent  window    a number, and that many pairs of numbers: tokens, and how long
//	                 before the end they stop counting
//
// The hash is of the client's 16-byte key, as package redisbudget describes it for the
// names of its keys, taken as two big-endian words. They are XORed with the seed's first
// two and multiplied to 128 bits. The high and the low half are XORed with the other two
// and multiplied again, and those halves are XORed.
package statefile

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"strconv"
	"time"

	"github.com/weir/weir/internal/tracker"
)

const (
	magic   = "weir state "
	version = 1

	// firstLineBytes is enough of a file to tell what it is.
	firstLineBytes = 32
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Contents are what a state file holds.
type Contents struct {
	Operator Operator
	Limits   []Limit
}

// Operator is what an operator has set.
type Operator struct {
	Brakes []BrakeChange   `json:"brakes,omitempty"` // in force
	Trail  []BrakeChange   `json:"trail,omitempty"`
	Gates  map[string]Gate `json:"gates,omitempty"`
}

// A BrakeChange is an admission.BrakeChange, as it is stored.
type BrakeChange struct {
	Tenant string    `json:"tenant,omitempty"`
	Mode   string    `json:"mode"`
	Actor  string    `json:"actor"`
	Reason string    `json:"reason"`
	Time   time.Time `json:"time"`
	Seq    int64     `json:"seq"`
}

// A Gate is what an operator has set on one gate.
type Gate struct {
	Allow      []string `json:"allow,omitempty"`
	Deny       []string `json:"deny,omitempty"`
	KillSwitch bool     `json:"kill_switch,omitempty"`
}

// A LimitID is all that must stay the same for a limit to keep its debts.
type LimitID struct {
	Gate     string `json:"gate"`
	Name     string `json:"name"`
	Identity string `json:"identity,omitempty"`
	IPv4     int    `json:"ipv4,omitempty"`
	IPv6     int    `json:"ipv6,omitempty"`
	Session  bool   `json:"session,omitempty"`
	Unit     string `json:"unit,omitempty"`
}

// A Limit is the state of one limit.
type Limit struct {
	LimitID
	Shadowed bool `json:"shadowed,omitempty"` // by an operator

	Seed    tracker.Seed              `json:"-"`
	Saved   int64                     `json:"-"` // when the records were taken, in Unix nanoseconds
	Records iter.Seq[*tracker.Record] `json:"-"`
	End     int64                     `json:"-"` // of the last debt or ban; set by Decode
}

// The bits of a record's first byte, which is 0 after a limit's last record.
const (
	isKey = 1 << iota
	isRow
	hasPace // which is otherwise that of the record before
	hasBan
	shadowBan
	fromRow

	allBits = 1<<iota - 1
)

const mostSpent = 64

var errDamaged = errors.New("is damaged; put back a copy, or delete it to start afresh")

// checkFirstLine returns what follows it.
func checkFirstLine(data []byte) ([]byte, error) {
	line, _, whole := bytes.Cut(data[:min(len(data), firstLineBytes)], []byte("\n"))
	number, ours := bytes.CutPrefix(line, []byte(magic))
	n, err := strconv.ParseUint(string(number), 10, 63)
	switch {
	case len(data) == 0:
		return nil, errors.New("is empty, as weir never leaves it; put back a copy, or delete it to start afresh")
	case !ours:
		return nil, errors.New("is not a state file of weir's, or is damaged; name another file, or delete it to start afresh")
	case !whole || err != nil || n == 0:
		return nil, errDamaged
	case n > version:
		return nil, fmt.Errorf("is of version %d, and this release of weir reads version %d; upgrade weir", n, version)
	}
	return data[len(line)+1:], nil
}

// Decode checks all of data. The records of the result are read from it on demand.
func Decode(data []byte) (c Contents, err error) {
	body, err := checkFirstLine(data)
	if err != nil {
		return c, err
	}
	end := len(data) - crc32.Size
	if len(body) < crc32.Size || crc32.Checksum(data[:end], castagnoli) != binary.LittleEndian.Uint32(data[end:]) {
		return c, errDamaged
	}
	d := decoder{rest: body[:len(body)-crc32.Size]}
	d.line(&c.Operator)
	for len(d.rest) > 0 {
		c.Limits = append(c.Limits, d.limit())
	}
	if d.failed {
		return Contents{}, errDamaged
	}
	return c, nil
}

// A decoder that has failed has nothing left, and reads zeros.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) require(ok bool) {
	if !ok {
		d.rest, d.failed = nil, true
	}
}

func (d *decoder) line(v any) {
	line, rest, whole := bytes.Cut(d.rest, []byte("\n"))
	d.rest = rest
	d.require(whole && json.Unmarshal(line, v) == nil)
}

func (d *decoder) word() (n uint64) {
	d.require(len(d.rest) >= 8)
	if !d.failed {
		n, d.rest = binary.LittleEndian.Uint64(d.rest), d.rest[8:]
	}
	return n
}

// number reads a varint of at most so many bits.
func (d *decoder) number(bits int) uint64 {
	n, size := binary.Uvarint(d.rest)
	d.require(size > 0 && n>>bits == 0)
	if d.failed {
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) limit() (l Limit) {
	d.line(&l)
	l.Saved = int64(d.word())
	d.require(l.Saved >= 0)
	for i := range l.Seed {
		l.Seed[i] = d.word()
	}
	from := d.rest
	for r := range d.records {
		l.End = max(l.End, r.End, r.BanEnd)
	}
	own := bytes.Clone(from[:len(from)-len(d.rest)]) // so that one small limit does not keep a large file in memory
	l.Records = func(yield func(*tracker.Record) bool) { (&decoder{rest: own}).records(yield) }
	return l
}

func (d *decoder) records(yield func(*tracker.Record) bool) {
	var r tracker.Record
	for {
		bits := d.number(7)
		if bits == 0 {
			return
		}
		r = tracker.Record{Kind: r.Kind, Period: r.Period, Count: r.Count, Spent: r.Spent[:0]}
		d.record(&r, bits)
		d.require(bits&^allBits == 0 && (bits&isKey != 0) == (r.Rows == 0) && r.Valid())
		if d.failed || !yield(&r) {
			return
		}
	}
}

func (d *decoder) record(r *tracker.Record, bits uint64) {
	r.ShadowBan, r.FromRow = bits&shadowBan != 0, bits&fromRow != 0
	if bits&isRow != 0 {
		r.Row, r.Rows = uint32(d.number(32)), uint32(d.number(32))
		for i := range r.Drawers {
			r.Drawers[i] = d.word()
		}
	} else {
		r.Hash = d.word()
	}
	if bits&hasPace != 0 {
		kind := d.number(7)
		d.require(kind < uint64(len(kinds)))
		r.Kind, r.Period, r.Count = kinds[kind%uint64(len(kinds))], int64(d.number(63)), uint32(d.number(32))
	}
	r.End = int64(d.word())
	if bits&hasBan != 0 {
		r.BanEnd = int64(d.word())
	}
	if r.Kind == tracker.Bucket {
		r.Early = uint32(d.number(32))
		return
	}
	n := d.number(7)
	d.require(n <= mostSpent)
	for range n {
		r.Spent = append(r.Spent, tracker.Spending{Tokens: int64(d.number(63)), BeforeEnd: int64(d.number(63))})
	}
}

// kinds are in the order of their stored numbers.
var kinds = []tracker.Kind{tracker.Bucket, tracker.Fixed, tracker.Sliding, tracker.Calendar}
