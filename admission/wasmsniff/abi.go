package wasmsniff

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/admission/wasmsniff/internal/meter"
)

const (
	abiSection = "wayhouse.abi"
	abiVersion = "\x00\x00\x01\x00" // 0.1, as two little-endian u16s

	memoryExport = "memory"
	allocExport  = "alloc"
	sniffExport  = "sniff"
)

// The first byte of an answer.
const (
	flagReject = 1 << iota
	flagHost
	flagKey
)

// maxText bounds a host and a key, in bytes.
const maxText = 255

func checkVersion(customs []meter.Custom) error {
	customs = slices.DeleteFunc(customs, func(c meter.Custom) bool { return c.Name != abiSection })
	if len(customs) != 1 {
		return fmt.Errorf("%d custom sections named %s: want one, declaring version 0.1", len(customs), abiSection)
	}
	switch v := customs[0].Data; {
	case len(v) != len(abiVersion):
		return fmt.Errorf("section %s has %d bytes: want two little-endian u16s", abiSection, len(v))
	case string(v) != abiVersion:
		return fmt.Errorf("ABI version %d.%d: rebuild it for 0.1", binary.LittleEndian.Uint16(v), binary.LittleEndian.Uint16(v[2:]))
	}
	return nil
}

func checkExports(code wazero.CompiledModule) error {
	const i32, i64 = api.ValueTypeI32, api.ValueTypeI64
	functions := code.ExportedFunctions()
	has := func(name string, params, results []api.ValueType) bool {
		f := functions[name]
		return f != nil && slices.Equal(f.ParamTypes(), params) && slices.Equal(f.ResultTypes(), results)
	}
	switch {
	case code.ExportedMemories()[memoryExport] == nil:
		return errors.New(`it must export its memory as "memory"`)
	case !has(allocExport, []api.ValueType{i32}, []api.ValueType{i32}):
		return errors.New("it must export alloc(i32) -> i32")
	case !has(sniffExport, []api.ValueType{i32, i32, i32, i32}, []api.ValueType{i64}):
		return errors.New("it must export sniff(i32, i32, i32, i32) -> i64")
	case functions[meter.StartExport] != nil && !has(meter.StartExport, nil, nil):
		return errors.New("its start function must have no parameters or results")
	}
	return nil
}

// decodeAnswer copies what it needs, so the hint outlives the module's memory.
func decodeAnswer(answer []byte) (admission.Hint, error) {
	if len(answer) == 0 {
		return admission.Hint{}, badAnswer("it is empty")
	}
	flags, rest := answer[0], answer[1:]
	// Nothing else is looked at, so that where errors are allowed a peer
	// cannot turn its rejection into an error by sending bad text.
	if flags&flagReject != 0 {
		return admission.Hint{Verdict: admission.Rejected}, nil
	}
	if flags&^(flagHost|flagKey) != 0 {
		return admission.Hint{}, badAnswer("it has unknown flags")
	}
	hint := admission.Hint{Verdict: admission.Recognised}
	var ok bool
	if flags&flagHost != 0 {
		hint.Host, rest, ok = cutText(rest, isHostRune)
		if !ok {
			return admission.Hint{}, badAnswer(`the host must be at most 255 ASCII letters, digits and "-._:"`)
		}
		// One spelling for each host, or a peer could dodge a limit on it.
		hint.Host = strings.TrimRight(strings.ToLower(hint.Host), ".")
	}
	if flags&flagKey != 0 {
		hint.Key, _, ok = cutText(rest, unicode.IsPrint)
		if !ok {
			return admission.Hint{}, badAnswer("the key must be at most 255 bytes of printable UTF-8")
		}
	}
	return hint, nil
}

// cutText reads a u16 length and that much text, all of it allowed.
func cutText(b []byte, allowed func(rune) bool) (text string, rest []byte, ok bool) {
	if len(b) < 2 {
		return "", nil, false
	}
	n, b := int(binary.LittleEndian.Uint16(b)), b[2:]
	if n > maxText || n > len(b) {
		return "", nil, false
	}
	text = string(b[:n])
	return text, b[n:], utf8.ValidString(text) && strings.TrimFunc(text, allowed) == ""
}

func isHostRune(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune("-._:", r)
}

func badAnswer(why string) error { return fmt.Errorf("%w: %s", errAnswer, why) }
