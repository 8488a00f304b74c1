package accesslog

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// The fields that splitCommon and splitHAProxy fill.
const (
	commonColumns  = "first second host remote_addr remote_user time_local request status after_user_agent"
	haproxyColumns = "http_request capture1 capture2 capture3 capture4 capture5 capture6 capture7 capture8"
)

// splitText fills the record from a line that is not JSON, and returns its format.
// stamped is the line with its last prefix, which may really be its own time.
func (p *parser) splitText(line, stamped string, table *w3cTable) (*layout, error) {
	if _, rest := cutWord(line); !strings.HasPrefix(rest, "- ") { // as only the common format has it
		l, err := p.splitByTemplate(line, table)
		if l == nil && stamped != line {
			l, err = p.splitByTemplate(stamped, table)
		}
		if l != nil {
			return l, err
		}
	}
	i, err := p.splitCommon(line)
	if errors.Is(err, errFormat) && table.columns != nil {
		err = table.split(line, &p.record)
		return p.marked(w3c), err
	}
	return &p.layouts[i], err
}

// splitByTemplate returns nil if the line has none of the formats with a template.
func (p *parser) splitByTemplate(line string, table *w3cTable) (*layout, error) {
	try := func(l *layout) fit {
		if l == nil || l.template == nil || l.unlessFields && table.columns != nil {
			return otherFormat
		}
		p.reset()
		return l.template.match(line, &p.record, l.decode)
	}
	// No line fits two templates of requests, so the last one may go first.
	l := p.lastFit
	result := try(l)
	if result != fits {
		result = otherFormat
	}
	for i := 0; result == otherFormat && i < len(p.layouts); i++ {
		l = &p.layouts[i]
		result = try(l)
	}
	switch {
	case result == otherFormat:
		p.reset()
		return nil, nil
	case result == broken:
		return l, fmt.Errorf("the line does not have the columns of the %s format%s", l.name, l.remedy)
	case l.fields == [roles]string{}:
		return l, errNoRequest
	}
	p.lastFit = l
	if l.splitRest != nil {
		return l, l.splitRest(p, p.values[p.rest])
	}
	return l, nil
}

func splitJSON(p *parser, rest string) error { return p.json.scan(rest, &p.record) }

// splitCommon reads the common format, and whatever follows it:
//
//	[HOST|FORWARDED] PEER IDENT USER [TIME] "REQUEST" STATUS BYTES ["REFERER" "AGENT" ["FORWARDED"]]
//
// HOST is in Apache's vhost_combined, and the last FORWARDED in the "main"
// format of nginx's stock configuration.
func (p *parser) splitCommon(line string) (format int, _ error) {
	// A user name may hold spaces and brackets, but its quotes are escaped.
	front, rest, ok := strings.Cut(line, `] "`)
	open := strings.LastIndexByte(front, '[')
	if !ok || open < 1 || front[open-1] != ' ' {
		return common, errFormat
	}
	request, rest, ok := cutQuoted(rest)
	status, rest := cutWord(trimSpaces(rest))
	size, rest := cutWord(rest)
	if !ok || size == "" {
		return common, errors.New("the line ends before the status and the size")
	}

	first, user := cutList(front[:open-1])
	second, user := cutList(user)
	host, peer := "", first
	if second != "-" && endsInAddress(second) {
		peer, user = second, skipWords(user, 1)
		if _, err := netip.ParseAddr(first); err == nil || first == "-" || strings.Contains(first, ",") {
			format = commonTwoAddresses
		} else {
			host = first
		}
	}
	if user == `""` { // Apache's empty name
		user = ""
	}
	p.fill(p.common, first, second, host, peer, unescape(user), front[open+1:], unescape(request), status, thirdQuoted(rest))
	return format, nil
}

// cutList cuts off a word, or words that are joined by commas.
func cutList(s string) (list, rest string) {
	word, rest := cutWord(s)
	for strings.HasSuffix(word, ",") && rest != "" {
		word, rest = cutWord(rest)
	}
	return strings.TrimSpace(s[:len(s)-len(rest)]), rest
}

func endsInAddress(list string) bool {
	_, ok := readPeer(trimSpaces(list[strings.LastIndexByte(list, ',')+1:]))
	return ok
}

// splitHAProxy reads the end of a line, where a quote is written as #22:
//
//	... {CAPTURE|CAPTURE} {...} "REQUEST"
func splitHAProxy(p *parser, rest string) error {
	middle, request, _ := strings.Cut(rest, `"`)
	request, _, closed := strings.Cut(request, `"`)
	if !closed {
		return errors.New("the line ends inside the request; raise the len of HAProxy's log setting")
	}
	p.set(p.haproxy[0], strings.ReplaceAll(request, "#", "%"))
	if _, captures, ok := strings.Cut(middle, "{"); ok {
		captures, _, _ = strings.Cut(captures, "}")
		p.fill(p.haproxy[1:], strings.SplitN(captures, "|", len(p.haproxy))...)
	}
	return nil
}

// cutColumn cuts off a word, or a field in quotes.
func cutColumn(s string) (value, rest string) {
	if !strings.HasPrefix(s, `"`) {
		return cutWord(s)
	}
	value, rest, _ = cutQuoted(s[1:])
	return value, trimSpaces(rest)
}

// cutQuoted cuts s at the quote that ends a field: the first that a backslash
// does not escape.
func cutQuoted(s string) (field, rest string, ok bool) {
	for from := 0; ; {
		i := strings.IndexByte(s[from:], '"')
		if i < 0 {
			return "", "", false
		}
		end := from + i
		run := end
		for run > 0 && s[run-1] == '\\' {
			run--
		}
		if (end-run)%2 == 0 {
			return s[:end], s[end+1:], true
		}
		from = end + 1
	}
}

func thirdQuoted(s string) (field string) {
	for range 3 {
		if !strings.HasPrefix(s, `"`) {
			return ""
		}
		field, s = cutColumn(s)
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
