package caller

import (
	"net/http"
	"sync"
	"time"
)

// A credential that has never been used has seldom spent its quota. When refusedInARow
// of them have, they are taken for one, for takenForOne.
const refusedInARow, takenForOne = 3, 10 * time.Minute

// newcomers watches the first calls of a host's credentials, to find one that changes
// with every call in a way that signerOf cannot read.
type newcomers struct {
	mu      sync.Mutex
	refused int // in a row
	shared  *pacer
	until   int64
}

// pacerFor returns the pacer for the first call of own's credential.
func (n *newcomers) pacerFor(own *pacer, now int64) *pacer {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.shared != nil && now < n.until {
		return n.shared
	}
	return own
}

// hear takes the first answer to own's credential.
func (n *newcomers) hear(own *pacer, a *advice, now int64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case a.isSuccess():
		n.refused = 0
	case a.status == http.StatusTooManyRequests && !own.isReused.Load():
		n.refused++
		if n.refused < refusedInARow {
			return
		}
		if n.shared == nil || now >= n.until {
			n.shared = own
		}
		n.until = now + int64(takenForOne)
	}
}

// noteReuse takes a credential's second call as proof that credentials last here.
func (n *newcomers) noteReuse(p *pacer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	p.isReused.Store(true)
	n.refused, n.shared = 0, nil
}
