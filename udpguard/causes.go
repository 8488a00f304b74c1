package udpguard

import (
	"sync/atomic"

	"github.com/weir/weir/admission"
)

// A cause says which of the guard's own checks refused a datagram, or a session to
// a proved peer. Several share a reason. Zero means none.
type cause uint8

const (
	overMaxDatagram cause = iota + 1
	overReadBuffer
	underMinDatagram
	noOperation
	wrongSender
	underMinFirst
	wrongFirst
	atMax
	atPerAddress
	atPerNetwork
	overSessionRate
	overSniffTime
	fullBacklog
	causes
)

// A cause is named for the setting that would change it, where there is one.
var causeInfo = [causes]struct {
	name   admission.Cause
	reason admission.Reason
}{
	overMaxDatagram:  {"max_datagram", admission.TooLarge},
	overReadBuffer:   {"read_buffer", admission.TooLarge},
	underMinDatagram: {"min_datagram", admission.Malformed},
	noOperation:      {"match", admission.UnknownRoute},
	wrongSender:      {"from", admission.Malformed},
	underMinFirst:    {"min_first", admission.Malformed},
	wrongFirst:       {"first", admission.Malformed},
	atMax:            {"sessions.max", admission.SessionLimit},
	atPerAddress:     {"sessions.per_address", admission.SessionLimit},
	atPerNetwork:     {"sessions.per_network", admission.SessionLimit},
	overSessionRate:  {"sessions.rate", admission.SessionLimit},
	overSniffTime:    {"sessions.sniff_time", admission.SessionLimit},
	fullBacklog:      {"backlog", admission.Unavailable},
}

// causeCounts takes no lock, since a flood decides how often it counts.
type causeCounts [causes]atomic.Uint64

// count counts a refusal, and returns the reason to give the gate.
func (d *causeCounts) count(c cause) admission.Reason {
	d[c].Add(1)
	return causeInfo[c].reason
}

func (d *causeCounts) read() map[admission.Cause]uint64 {
	counts := map[admission.Cause]uint64{}
	for c := range d {
		if n := d[c].Load(); n > 0 {
			counts[causeInfo[c].name] = n
		}
	}
	if len(counts) == 0 {
		return nil
	}
	return counts
}
