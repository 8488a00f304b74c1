package config

import (
	"reflect"

	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/udpguard/dnslimit"
)

// prepareDNS is a [section]'s prepare for the dns section, which has no policy
// and no gate. The limiter may be nil.
func (f *File) prepareDNS(limiter *dnslimit.Limiter) (commit func(), err error) {
	if limiter != nil {
		commit, err = limiter.Prepare(f.DNS)
	} else {
		commit = func() {}
		_, err = f.DNS.Resolve()
	}
	var faults fault.List
	faults.Add("dns", err)
	limitsDNS := limiter != nil || !reflect.ValueOf(f.DNS).IsZero()
	if limitsDNS && f.UDP.Sessions != nil {
		faults.Addf("udp.sessions", "on, but DNS clients use a new port for each query; remove it")
	}
	return commit, faults.Err()
}
