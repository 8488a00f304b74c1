package admission

import "github.com/weir/weir/internal/sniff"

// MaxSniff is the most bytes that a [Sniffer] is shown.
const MaxSniff = 4096

// A Sniffer reads the first bytes of a connection or a UDP session and says
// what they are. It has no way to reply to the peer. Package wasmsniff runs
// WebAssembly modules as one, and [SnifferFunc] makes one of a Go function.
type Sniffer interface {
	// Sniff judges first, which holds at most MaxSniff bytes. It is called
	// from many goroutines, must return quickly, and must neither change
	// first nor keep it.
	//
	// A stream's opening message can arrive in pieces, so after Unrecognised
	// Sniff may be called again with more of it. A message that is merely
	// cut short is therefore Unrecognised, not Rejected.
	//
	// An error means that the sniffer itself failed. The hint is then
	// ignored, and the peer is refused unless the policy allows sniff errors.
	// The error may be logged, so it must not quote first.
	Sniff(first []byte) (Hint, error)
}

// SnifferFunc lets an ordinary function be a [Sniffer].
type SnifferFunc func(first []byte) (Hint, error)

// Sniff calls f.
func (f SnifferFunc) Sniff(first []byte) (Hint, error) { return f(first) }

// A Hint is a [Sniffer]'s answer. The zero Hint is Unrecognised.
//
// Host and Key are what the peer claims, before any authentication: a peer can
// invent new ones, or borrow somebody else's.
type Hint struct {
	Verdict SniffVerdict

	// Host is the name that the peer asks for, such as a TLS server name.
	// Limits by identity.host are charged with it. It may be empty.
	Host string

	// Key is any other label, such as a protocol or a tenant. Limits by
	// identity.key are charged with it. It may be empty.
	Key string
}

// A SniffVerdict is what a [Sniffer] made of the bytes it was shown.
type SniffVerdict uint8

const (
	// Unrecognised means that the bytes are not the sniffer's protocol, or
	// are too few to tell.
	Unrecognised SniffVerdict = iota
	// Recognised means that the bytes are the sniffer's protocol. The hint's
	// Host and Key apply.
	Recognised
	// Rejected means that the peer is to be refused.
	Rejected
)

func adaptSniffer(s Sniffer) *sniff.Sniffer {
	if s == nil {
		return nil
	}
	return &sniff.Sniffer{Func: func(first []byte) (sniff.Hint, error) {
		h, err := s.Sniff(first[:min(len(first), MaxSniff)])
		return sniff.Hint{Verdict: sniff.Verdict(h.Verdict), Host: h.Host, Key: h.Key}, err
	}}
}
