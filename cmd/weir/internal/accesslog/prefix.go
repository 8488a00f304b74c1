package accesslog

import "strings"

// trimPrefixes removes what syslog, the journal and container tools put before
// a line. They may be stacked, as by docker compose logs --timestamps. It also
// returns the line as it was before the last was removed.
func trimPrefixes(line string) (trimmed, before string) {
	before = line
	for range 4 {
		rest := trimPrefix(line)
		if len(rest) == len(line) {
			break
		}
		line, before = rest, line
	}
	return line, before
}

func trimPrefix(line string) string {
	if strings.HasPrefix(line, "{") {
		return line
	}
	first, rest := cutWord(line)
	switch {
	case strings.HasPrefix(line, "<"):
		return trimPriority(line)
	case strings.HasPrefix(rest, "| "): // web-1  | LINE
		return skipWords(rest, 1)
	case strings.HasPrefix(first, "[pod/"), strings.HasSuffix(first, "]:"): // kubectl logs --prefix; haproxy[12]: LINE
		return rest
	case len(first) >= 19 && first[4] == '-' && first[10] == 'T' && isDigits(first[:4]) && !strings.Contains(first, "\t"):
		if strings.HasPrefix(rest, "stdout ") || strings.HasPrefix(rest, "stderr ") { // TIME stdout F LINE
			return skipWords(rest, 2)
		}
		return trimTag(rest)
	case len(first) == 3 && strings.Contains("Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec", first): // Oct 10 13:55:36
		return trimTag(skipWords(rest, 2))
	}
	return line
}

// trimPriority removes syslog's "<134>", and the header of RFC 5424 after it:
//
//	1 TIME HOST PROGRAM PID ID DATA
func trimPriority(line string) string {
	priority, rest, _ := strings.Cut(line[1:], ">")
	if !isDigits(priority) {
		return line
	}
	if !strings.HasPrefix(rest, "1 ") {
		return rest
	}
	rest = skipWords(rest, 6)
	if strings.HasPrefix(rest, "[") {
		_, rest, _ = strings.Cut(rest, "] ")
		return rest
	}
	return skipWords(rest, 1)
}

// trimTag removes syslog's "HOST PROGRAM:", in which the host is optional.
func trimTag(line string) string {
	if strings.HasPrefix(line, "{") || strings.HasPrefix(line, "#") {
		return line
	}
	rest := line
	for range 2 {
		var word string
		word, rest = cutWord(rest)
		if strings.Contains(word, "\t") { // the line's own columns have begun
			break
		}
		if strings.HasSuffix(word, ":") && !strings.HasSuffix(word, "::") && word != "unix:" {
			return rest
		}
	}
	return line
}

// cutWord cuts s at its first run of spaces.
func cutWord(s string) (word, rest string) {
	i := strings.IndexByte(s, ' ')
	if i < 0 {
		return s, ""
	}
	return s[:i], trimSpaces(s[i:])
}

func trimSpaces(s string) string {
	for s != "" && (s[0] == ' ' || s[0] == '\t') {
		s = s[1:]
	}
	return s
}

func skipWords(s string, n int) string {
	for range n {
		_, s = cutWord(s)
	}
	return s
}
