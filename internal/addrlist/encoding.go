package addrlist

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"unicode/utf16"
)

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// decode returns a file as text whose lines end in "\n". Entries are ASCII, so
// only UTF-16 needs converting: in other encodings just the comments differ.
func decode(data []byte) (string, error) {
	var text string
	switch {
	case bytes.HasPrefix(data, []byte("\x1f\x8b")), bytes.HasPrefix(data, []byte("PK\x03\x04")):
		return "", errors.New("this is a compressed file or a workbook; unpack it, or save it as plain text")
	case len(data) < 2:
		text = string(data)
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		text = decodeUTF16(data, binary.LittleEndian)
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		text = decodeUTF16(data, binary.BigEndian)
	default:
		text = string(data)
	}
	if strings.Contains(text, "\x00") {
		return "", errors.New("this is binary, damaged or in mixed encodings; save it as UTF-8 text")
	}
	if strings.Contains(text, "\r") {
		text = lineEnds.Replace(text)
	}
	return text, nil
}

// decodeUTF16 marks a character that was cut in half with a NUL.
func decodeUTF16(data []byte, order binary.ByteOrder) string {
	units := make([]uint16, (len(data)+1)/2)
	for i := range len(data) / 2 {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}
