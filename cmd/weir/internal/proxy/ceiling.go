package proxy

import (
	"cmp"
	"math"
	"runtime/debug"

	"github.com/weir/weir/internal/memory"
)

// What the parts of the proxy's work cost at most, in bytes, with their buffers and stacks.
const (
	connBytes    = 32 << 10
	tlsConnBytes = 64 << 10
	requestBytes = 96 << 10 // with its connection to the upstream
	fieldBytes   = 384      // in each of the maps through which a header passes

	// A header is measured while it arrives, under TLS, where its fields cannot be
	// counted. A byte costs most in a header of thousands of empty fields.
	perHeaderByte = 20
	usualHeader   = 4 << 10
	longestHeader = 68 << 10 // net/http reads 4 KiB past its limit
	mostFields    = 500

	http2Window = 1 << 20 // the bodies that a connection may send ahead of their readers

	defaultRoom = 2 << 30
)

// Resources are what the system lets the process have.
type Resources struct {
	Descriptors int
	Memory      int64 // 0 if there is no limit
}

// ClaimResources returns the process's limits. Go's collector does not know of a
// container's, so unless GOMEMLIMIT is set, it is told.
func ClaimResources() Resources {
	r := Resources{Descriptors: descriptorLimit(), Memory: memory.Limit()}
	if r.Memory > 0 && debug.SetMemoryLimit(-1) == math.MaxInt64 {
		debug.SetMemoryLimit(r.Memory / 5 * 4)
	}
	return r
}

// A ceiling says how large the room is, and what things cost in it. It has one unit,
// the byte: a descriptor is priced so that the room is full when they are used up.
type ceiling struct {
	size        int64
	conn        int64 // the cost of a connection
	descriptor  int64 // the least cost of a request
	mostConns   int   // the rest of the room is for their requests
	headerShare int64 // what one address may have in long headers that are still arriving
	spare       int   // descriptors for idle connections to the upstream, and as many for tcpguard's pending ones
}

func (s Settings) ceiling() ceiling {
	const own = 32 // listeners, files, Redis
	descriptors := max(cmp.Or(s.Resources.Descriptors, math.MaxInt32), 2*own)
	c := ceiling{size: cmp.Or(s.Resources.Memory/2, defaultRoom), conn: connBytes, spare: min(descriptors/16, 1024)}
	if s.TLSCert != "" {
		c.conn = tlsConnBytes
	}
	price := c.size / int64(descriptors-own-2*c.spare)
	c.conn = max(c.conn, price)
	if s.To != nil && s.To.Scheme != "h2c" {
		c.descriptor = price
	}
	c.mostConns = int(c.size / 4 * 3 / c.conn)
	c.headerShare = max(c.size/64, 2*longestHeader*perHeaderByte)
	return c
}
