package testload

import (
	"math"
	"math/rand/v2"
	"net/netip"
)

// Clients draws the address of a request.
type Clients func(*rand.Rand) netip.Addr

// Networks returns n addresses with a given first byte, each in a /24 of its own.
func Networks(first byte, n int) Clients {
	return func(r *rand.Rand) netip.Addr {
		i := r.IntN(n)
		return netip.AddrFrom4([4]byte{first, byte(i >> 8), byte(i), 1})
	}
}

// OneSite rotates through the /64s of one IPv6 /48.
func OneSite(r *rand.Rand) netip.Addr {
	return netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 6: byte(r.Int()), 7: byte(r.Int())})
}

// Work draws the service time of a request that is sent at some time.
type Work func(r *rand.Rand, at float64) float64

// Even is uniform from 0.5 to 1.5.
func Even(r *rand.Rand, _ float64) float64 { return 0.5 + r.Float64() }

// HeavyTail is log-normal, with a mean of 1 and a standard deviation of 2.
func HeavyTail(r *rand.Rand, _ float64) float64 { return math.Exp(1.27*r.NormFloat64() - 1.27*1.27/2) }

// Times returns work that takes n times as long.
func (w Work) Times(n float64) Work {
	return func(r *rand.Rand, at float64) float64 { return n * w(r, at) }
}
