package tcpguard

import (
	"errors"
	"os"

	"github.com/weir/weir/admission"
)

// A cause says why the guard itself ended a connection. It is named for the
// setting that would change it, where there is one. The zero cause is no refusal.
type cause struct {
	name   admission.Cause
	reason admission.Reason
}

var (
	badHeader      = cause{"proxy_header", admission.Malformed}
	lateHeader     = cause{"proxy_timeout", admission.TimedOut}
	badFirstBytes  = cause{"first_bytes", admission.Malformed}
	lateFirstBytes = cause{"peek_timeout", admission.TimedOut}
	displaced      = cause{"max_pending", admission.SessionLimit}
	idle           = cause{"idle_timeout", admission.TimedOut}
	secondFailure  = cause{"second_failure", admission.RateLimited}
	braked         = cause{reason: admission.Braked}
	unavailable    = cause{reason: admission.Unavailable}
)

// blame returns the cause for a peer whose bytes stopped with err.
func blame(err error, late, bad cause) cause {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return late
	}
	return bad
}
