package httpguard

import (
	"cmp"
	"io"
	"net/http"
	"time"

	"github.com/weir/weir/admission"
)

// pieceFor returns how many bytes to charge to l at once. A piece is a small part
// of what l holds, and of what it earns within its wait, so that several streams of
// one key can take turns.
func pieceFor(l admission.Limit) int {
	const most, parts = 32 << 10, 16
	size := float64(most * parts)
	fit := func(p admission.Plan) {
		for _, n := range []int{p.Rate.Count, p.Burst, p.Window.Count} {
			if n > 0 {
				size = min(size, float64(n))
			}
		}
		if p.Rate.Count > 0 && l.Wait > 0 {
			size = min(size, float64(p.Rate.Count)*l.Wait.Seconds()/p.Rate.Per.Seconds())
		}
	}
	fit(admission.Plan{Rate: l.Rate, Burst: l.Burst, Window: l.Window})
	for _, p := range l.Plans {
		fit(p)
	}
	return max(int(size/parts), 1)
}

// smallerPiece takes 0 for none.
func smallerPiece(a, b int) int { return cmp.Or(min(a, b), a, b) }

// countBytes charges the request's body and its response to the limits of bytes.
func (v *visit) countBytes(piece int) {
	for outer := range v.outwards {
		if f := outer.writer.flow; outer.owner == v.owner && f != nil && f.piece.Load() > 0 {
			f.piece.Store(min(f.piece.Load(), int64(piece))) // it charges this route's limits too
			return
		}
	}
	f, r := v.flow(), &v.request
	f.piece.Store(int64(piece))
	f.free.Store(r.Method == http.MethodHead)
	if r.Body != nil && r.Body != http.NoBody {
		r.Body = meteredBody{r.Body, f}
	}
}

// waitsForLimit reports whether a write through v is waiting for a limit further out.
func (v *visit) waitsForLimit() bool {
	for v := range v.outwards {
		if f := v.writer.flow; f != nil && f.pacing.Load() {
			return true
		}
	}
	return false
}

type meteredBody struct {
	io.ReadCloser
	flow *flow
}

func (b meteredBody) Read(p []byte) (int, error) {
	f := b.flow
	if refusal := f.refused(); refusal != nil {
		return 0, refusal
	}
	n, err := b.ReadCloser.Read(p[:min(len(p), int(f.piece.Load()))])
	if n == 0 {
		return 0, err
	}
	began := time.Now()
	if refusal := f.pass(n); refusal != nil {
		return 0, refusal
	}
	for v := range f.visit.outwards {
		if v.body != nil && (v.owner == v || v.owner.body != v.body) {
			v.body.extend(time.Since(began))
		}
	}
	return n, err
}
