package wasmsniff

import (
	"encoding/binary"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/admission"
)

func text(s string) string { return string(binary.LittleEndian.AppendUint16(nil, uint16(len(s)))) + s }

var goodAnswers = map[string]admission.Hint{
	"":                                      {},
	"\x00":                                  recognised("", ""),
	"\x01":                                  rejected,
	"\x03" + text("bad\nhost"):              rejected,
	"\x02" + text("Play.Example."):          recognised("play.example", ""),
	"\x02" + text("2001:db8::1"):            recognised("2001:db8::1", ""),
	"\x04" + text("Café 7"):                 recognised("", "Café 7"),
	"\x06" + text("h") + text("k"):          recognised("h", "k"),
	"\x06" + text("") + text("k"):           recognised("", "k"),
	"\x04" + text("k") + "trailing":         recognised("", "k"),
	"\x04" + text(strings.Repeat("k", 255)): recognised("", strings.Repeat("k", 255)),
}

var badAnswers = []string{
	"\x08secret",
	"\x02",
	"\x02\x07",
	"\x02\x07\x00secret",
	"\x06" + text("secret"),
	"\x02" + text("secret/../x"),
	"\x02" + text("secret host"),
	"\x02" + text("secret\x00.example"),
	"\x02" + text("secret\u212a"), // the Kelvin sign, whose lower case is k
	"\x02" + text("secret"+strings.Repeat("h", 250)),
	"\x04" + text("secret"+strings.Repeat("k", 250)),
	"\x04" + text("secret\r\nSet-Cookie: x"),
	"\x04" + text("secret\x1b[2J"),
	"\x04" + text("secret\u202e"),
	"\x04" + text("secret\xff"),
}

func TestAnswers(t *testing.T) {
	s := newSet(t, Config{Modules: fixture("echo")})
	for answer, want := range goodAnswers {
		expect(t, s, []byte(answer), want)
	}
	for _, answer := range badAnswers {
		hint, err := s.Sniff([]byte(answer))
		if !errors.Is(err, errAnswer) || hint != (admission.Hint{}) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %+v, %v; want errAnswer, quoting nothing", answer, hint, err)
		}
	}
}

func FuzzAnswer(f *testing.F) {
	for answer := range goodAnswers {
		f.Add(answer)
	}
	for _, answer := range badAnswers {
		f.Add(answer)
	}
	host := regexp.MustCompile(`^([a-z0-9._:-]{0,254}[a-z0-9_:-])?$`)
	unescape := strings.NewReplacer(`\\`, `\`, `\"`, `"`)
	f.Fuzz(func(t *testing.T, answer string) {
		hint, err := decodeAnswer([]byte(answer))
		if err != nil || hint.Verdict == admission.Rejected {
			return
		}
		if !host.MatchString(hint.Host) || len(hint.Key) > 255 || unescape.Replace(strconv.Quote(hint.Key)) != `"`+hint.Key+`"` {
			t.Errorf("unsafe hint %+v", hint)
		}
		if again, err := decodeAnswer([]byte("\x06" + text(hint.Host) + text(hint.Key))); again != hint {
			t.Errorf("%+v came back as %+v, %v", hint, again, err)
		}
	})
}
