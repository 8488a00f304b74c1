package tcpguard_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/tcpguard"
)

func TestPeekTimeoutDropsASilentPeerAndDelaysNobody(t *testing.T) {
	simulate(t, tcpguard.Config{PeekTimeout: time.Second}, func(s *server) {
		silent := s.dial("192.0.2.1")
		talker := s.dial("192.0.2.2", "hello")
		served := s.served()
		sleep(time.Second - 1)
		s.wantWaiting(silent)
		sleep(1)
		s.wantDropped(silent)
		s.wantRefused(admission.TimedOut, 1)

		sleep(time.Second)
		send(talker, ", world")
		wantRead(s, served, "he")
		wantRead(s, served, "llo, world")
	})
}

func TestFirstBytes(t *testing.T) {
	c := tcpguard.Config{FirstBytes: []tcpguard.Prefix{"SSH-2.0-", "\x16\x03"}}
	simulate(t, c, func(s *server) {
		wantRead(s, s.admit("192.0.2.1", "\x16\x03\x01"), "\x16\x03\x01")
		wantRead(s, s.admit("192.0.2.1", "S", "SH-2", ".0-x"), "SSH-2.0-x")

		s.wantDropped(s.dial("192.0.2.1", "G"))
		s.wantDropped(s.dial("192.0.2.1", "SSH-", "1"))
		s.dial("192.0.2.1", "SSH").Close()
		s.wantLive(2)
		s.wantRefused(admission.Malformed, 3)

		dribbler := s.dial("192.0.2.1")
		for _, b := range "SSH-2" {
			s.wantWaiting(dribbler)
			send(dribbler, string(b))
			sleep(time.Second)
		}
		s.wantDropped(dribbler) // the timeout covers all the reads
	})
}

// lineSniffer takes the first line for a host.
func lineSniffer(first []byte) (admission.Hint, error) {
	switch line, _, whole := bytes.Cut(first, []byte("\n")); {
	case !whole:
		return admission.Hint{}, nil
	case string(line) == "reject":
		return admission.Hint{Verdict: admission.Rejected}, nil
	case string(line) == "break":
		return admission.Hint{}, errors.New("broken")
	default:
		return admission.Hint{Verdict: admission.Recognised, Host: string(line)}, nil
	}
}

var sniffLines = admission.WithSniffer(admission.SnifferFunc(lineSniffer))

func TestSnifferIsAskedAgainAsBytesArrive(t *testing.T) {
	c := tcpguard.Config{Policy: limits(admission.Limit{Name: "site", By: admission.ByIdentity("host"), Concurrency: 1})}
	simulate(t, c, func(s *server) {
		client := s.dial("192.0.2.1", "a.ex")
		sleep(time.Second)
		s.wantWaiting(client)
		send(client, "ample\nrest")
		served := s.served()
		if got := tcpguard.Hint(served); got != (admission.Hint{Verdict: admission.Recognised, Host: "a.example"}) {
			s.Errorf("hint: %+v", got)
		}
		wantRead(s, served, "a.example\nrest")

		s.wantDropped(s.dial("192.0.2.2", "a.example\n"))
		s.wantDropped(s.dial("192.0.2.2", "reject\n"))
		s.wantDropped(s.dial("192.0.2.2", "break\n"))
		s.wantRefused(admission.Sniffed, 2)
		s.admit("192.0.2.2", "b.example\n")
		if got, want := s.guard.Gate().Stats().Sniffs, (admission.SniffStats{Recognised: 3, Rejected: 1, Errors: 1}); got != want {
			s.Errorf("counted %+v, want %+v", got, want)
		}
	}, sniffLines)
}

func TestUnrecognisedPeerIsServedWhenNoMoreCanCome(t *testing.T) {
	c := tcpguard.Config{Policy: limits(admission.Limit{Name: "site", By: admission.ByIdentity("host"), Concurrency: 3})}
	simulate(t, c, func(s *server) {
		client := s.dial("192.0.2.1", "timeout")
		sleep(5 * time.Second)
		served := s.served()
		send(client, "!")
		wantRead(s, served, "timeout!")

		s.dial("192.0.2.1", "end").Close()
		wantRead(s, s.served(), "end")

		long := strings.Repeat("x", admission.MaxSniff) + "\nunseen"
		served = s.admit("192.0.2.1", long)
		wantRead(s, served, long)
		if got := tcpguard.Hint(served); got != (admission.Hint{}) {
			s.Errorf("hint from beyond MaxSniff: %+v", got)
		}

		s.wantDropped(s.dial("192.0.2.1", long)) // peers with no host share one budget
	}, sniffLines)
}

func TestDribblingDoesNotBuyACallForEachByte(t *testing.T) {
	calls := 0
	count := admission.SnifferFunc(func([]byte) (admission.Hint, error) {
		calls++
		return admission.Hint{}, nil
	})
	simulate(t, tcpguard.Config{}, func(s *server) {
		client := s.dial("192.0.2.1")
		go func() {
			for err := error(nil); err == nil; {
				_, err = client.Write([]byte{0})
			}
		}()
		sleep(6 * time.Second)
		s.served()
		if calls > 120 {
			s.Errorf("the sniffer ran %d times", calls)
		}
	}, admission.WithSniffer(count))
}
