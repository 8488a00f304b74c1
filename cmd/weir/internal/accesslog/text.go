package accesslog

import (
	"errors"
	"strconv"
	"strings"
)

var errFormat = errors.New("not in the common, combined or JSON format")

// parseText reads the common format, and whatever follows it:
//
//	[HOST] PEER IDENT USER [TIME] "REQUEST" STATUS BYTES ["REFERER" "AGENT" ["FORWARDED"]]
//
// HOST is in Apache's vhost_combined, and FORWARDED in the "main" format of
// nginx's stock configuration.
func parseText(line, header string) (e Entry, err error) {
	// A user name may hold spaces and brackets, but its quotes are escaped.
	front, rest, ok := strings.Cut(line, `] "`)
	open := strings.LastIndex(front, " [")
	if !ok || open < 0 {
		return e, errFormat
	}
	request, rest, ok := cutQuoted(rest)
	status, rest, _ := strings.Cut(strings.TrimLeft(rest, " \t"), " ")
	size, rest, _ := strings.Cut(strings.TrimLeft(rest, " \t"), " ")
	if !ok || size == "" {
		return e, errors.New("the line ends before the status and the size")
	}

	first, others, _ := strings.Cut(front[:open], " ")
	second, _, _ := strings.Cut(strings.TrimLeft(others, " "), " ")
	if strings.HasSuffix(first, ",") {
		return e, errors.New("the line starts with a list of addresses; log the peer first, and the client header after the user agent")
	}
	if e.setPeer(second) == nil {
		e.Host = first
	} else if err := e.setPeer(first); err != nil {
		return e, err
	}
	if err := e.setTime(front[open+2:]); err != nil {
		return e, err
	}
	if err := e.setStatus(status); err != nil {
		return e, err
	}
	if header != "" {
		e.Forwarded = thirdQuoted(rest)
	}
	return e, e.setRequestLine(unescape(request))
}

// cutQuoted cuts s at the quote that ends a field. Apache escapes a quote
// within the field with a backslash.
func cutQuoted(s string) (field, rest string, ok bool) {
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case '"':
			return s[:i], s[i+1:], true
		}
	}
	return "", "", false
}

func thirdQuoted(s string) (field string) {
	for range 3 {
		rest, ok := strings.CutPrefix(strings.TrimLeft(s, " "), `"`)
		if !ok {
			return ""
		}
		field, s, _ = cutQuoted(rest)
	}
	if field == "-" {
		return ""
	}
	return unescape(field)
}

// unescape undoes the \xHH of nginx and Apache, and Apache's \" and \\.
func unescape(s string) string {
	if !strings.Contains(s, `\`) {
		return s
	}
	var plain []byte
	for s != "" {
		r, wide, rest, err := strconv.UnquoteChar(s, '"')
		if s[0] != '\\' || wide || err != nil {
			r, rest = rune(s[0]), s[1:]
		}
		plain, s = append(plain, byte(r)), rest
	}
	return string(plain)
}
