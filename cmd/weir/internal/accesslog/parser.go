package accesslog

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Options says what to look for in a line, beyond the request itself.
type Options struct {
	ClientHeader string   // canonical
	Headers      []string // canonical; their values go in Entry.Headers
	Fields       Fields
}

// A parser turns lines into entries in two steps: the line's syntax fills a
// record, and its format says what the record's fields mean.
type parser struct {
	record
	options         Options
	layouts         []layout
	common, haproxy []slot
	rest            slot
	lastFit         *layout // of those with a template
	json            jsonScanner
	wrappers        struct{ docker, stream, journal slot }
	times           timeReader
}

// A layout is a format with its fields' slots, and what its lines have shown.
type layout struct {
	*format
	template template
	marks    choice
	standIns choice
	kindAt   slot
	roles    [roles]choice
	headers  []choice

	lines, unitless, spans int64
	unitlessField          string
	rivals                 [2]string // two fields that disagreed on the client
}

func newParser(o Options) *parser {
	p := &parser{record: newRecord(), options: o}
	for i := range formats {
		p.layouts = append(p.layouts, p.newLayout(&formats[i]))
	}
	p.wrappers.docker, p.wrappers.stream, p.wrappers.journal = p.want("log"), p.want("stream"), p.want("MESSAGE")
	p.rest = p.want("rest")
	// Only now is it known which fields are wanted.
	p.common, p.haproxy = p.columns(commonColumns), p.columns(haproxyColumns)
	for i := range formats {
		p.layouts[i].template = compile(formats[i].line, &p.record)
	}
	return p
}

func (p *parser) newLayout(f *format) layout {
	l, named := layout{format: f, marks: p.choice(strings.Fields(f.marks)...)}, p.options.Fields
	if f.kindField != "" {
		l.kindAt = p.want(f.kindField)
	}
	if named.roles[Client] == "" {
		l.standIns = p.choice(strings.Fields(f.standIn)...)
	}
	// A named field also displaces the others that could give the same fact.
	displaced := [roles]bool{
		Start: named.roles[End] != "", End: named.roles[Start] != "", Request: named.roles[Path] != "",
		Forwarded: p.options.ClientHeader == "",
	}
	named.roles[Forwarded] = cmp.Or(named.roles[Forwarded], named.headers[p.options.ClientHeader])
	for role := range roles {
		switch names := strings.Fields(f.fields[role]); {
		case named.roles[role] != "":
			l.roles[role] = p.choice(named.roles[role])
		case displaced[role]:
		case role == Forwarded:
			l.roles[role] = p.choice(append(names, f.headerFields(p.options.ClientHeader)...)...)
		default:
			l.roles[role] = p.choice(names...)
		}
	}
	for _, header := range p.options.Headers {
		names := f.headerFields(header)
		if name := named.headers[header]; name != "" {
			names = []string{name}
		}
		l.headers = append(l.headers, p.choice(names...))
	}
	return l
}

var (
	errFormat = errors.New("not in a known format: want one that docs/replay.md lists, W3C under its #Fields line, or JSON")
	errArray  = errors.New("this is a JSON array; want one object on each line, as from jq -c '.[]'")
)

// parse reads one line into e. table is the state of the line's log, which a
// W3C directive changes.
func (p *parser) parse(line string, table *w3cTable, e *Entry) error {
	l, err := p.split(line, table)
	if err != nil {
		return err
	}
	if kind := p.values[l.kindAt]; kind != "" && !strings.HasPrefix(kind, l.kind) {
		return errNoRequest
	}
	*e = Entry{}
	if err := p.readRequest(l, e); err != nil {
		return err
	}
	if err := p.readClient(l, e); err != nil {
		return err
	}
	if err := cmp.Or(p.readTimes(l, e), p.readStatus(l, e)); err != nil {
		return err
	}
	p.readHeaders(l, e)
	l.lines++
	return nil
}

// maxWrappers bounds how often a line is unwrapped, so that time stays linear.
const maxWrappers = 3

// split fills the record, and returns the line's format.
func (p *parser) split(line string, table *w3cTable) (*layout, error) {
	for range maxWrappers {
		p.reset()
		var stamped string
		line, stamped = trimPrefixes(line)
		switch {
		case strings.HasPrefix(line, "#"):
			table.directive(line, &p.record)
			return nil, errDirective
		case line == "[" || strings.HasPrefix(line, "[{"):
			return nil, errArray
		case !strings.HasPrefix(line, "{"):
			return p.splitText(line, stamped, table)
		}
		if err := p.json.scan(line, &p.record); err != nil {
			return nil, err
		}
		inner := p.values[p.wrappers.journal]
		if p.values[p.wrappers.stream] != "" {
			inner = p.values[p.wrappers.docker]
		}
		if inner == "" {
			return p.marked(otherJSON), nil
		}
		line = strings.TrimSpace(inner)
	}
	return nil, errFormat
}

// marked returns the format whose mark the record has.
func (p *parser) marked(otherwise int) *layout {
	for i := otherJSON + 1; i < len(p.layouts); i++ {
		if p.has(p.layouts[i].marks) {
			return &p.layouts[i]
		}
	}
	return &p.layouts[otherwise]
}

// missing names the fields that were looked for.
func (l *layout) missing(wanted ...Role) error {
	var names []string
	for _, role := range wanted {
		for _, f := range l.roles[role] {
			names = append(names, f.name)
		}
	}
	if wanted[0] == Client {
		names = append(names, strings.Fields(l.standIn)...)
	}
	return fmt.Errorf("read as %s, but no field holds the %s; want %s, or name another with --field %[2]s=FIELD",
		l.name, roleNames[wanted[0]], strings.Join(names, ", "))
}

func (p *parser) readRequest(l *layout, e *Entry) error {
	whole, method := p.take(l.roles[Request]), p.take(l.roles[Method])
	var err error
	switch {
	case strings.Contains(whole, " "):
		err = e.setRequestLine(whole)
	case method != "" && p.has(l.roles[Path]):
		err = e.setRequest(method, p.take(l.roles[Path]))
	case method != "":
		return l.missing(Path)
	case p.has(l.roles[Method]) || p.has(l.roles[Request]) && !strings.HasPrefix(whole, "/"):
		return errNoRequest
	case !p.has(l.roles[Client]):
		return errors.New("no field holds a client or a request; if this is an access entry, name its fields with --field ROLE=FIELD")
	default:
		return l.missing(Method, Request)
	}
	e.Query = cmp.Or(e.Query, p.take(l.roles[Query]))
	e.Host, e.User = p.take(l.roles[Host]), p.take(l.roles[User])
	if length := p.take(l.roles[Length]); length != "" {
		e.BodyBytes, _ = strconv.ParseInt(length, 10, 64)
	}
	return err
}

func (p *parser) readClient(l *layout, e *Entry) error {
	client, f, others := p.pick(l.roles[Client])
	if f == nil {
		client, f, _ = p.pick(l.standIns)
	}
	if f == nil {
		return l.missing(Client)
	}
	if l.clientPort && p.options.Fields.roles[Client] == "" {
		client = trimPort(client)
	}
	if rival, other, _ := p.pick(others); l.guesses && other != nil && rival != client {
		l.rivals = [2]string{f.name, other.name}
	}
	e.Forwarded = p.take(l.roles[Forwarded])
	// X-Forwarded-For, logged in place of the peer, ends with the nearest hop.
	if i := strings.LastIndexByte(client, ','); i >= 0 {
		if p.options.ClientHeader == forwardedFor {
			e.Forwarded = cmp.Or(e.Forwarded, client[:i])
		}
		client = strings.TrimSpace(client[i+1:])
	}
	f.used++
	return e.setPeer(client)
}

func (p *parser) readTimes(l *layout, e *Entry) error {
	start, end := p.take(l.roles[Start]), p.take(l.roles[End])
	if start == "" && end == "" {
		return l.missing(End, Start)
	}
	first := cmp.Or(start, end)
	if date := p.take(l.roles[Date]); date != "" {
		first = date + " " + first
	}
	var err error
	e.Start, e.Precise, err = p.times.read(first)
	if err != nil {
		return err
	}
	if text, f, _ := p.pick(l.roles[Duration]); f != nil {
		unit := f.unit
		if l.unitOptional != "" && isDigits(text) && p.options.Fields.roles[Duration] == "" {
			unit = 0
		}
		e.Duration, e.Timed = readDuration(text, unit)
		if e.Timed {
			f.used++
		} else if unit == 0 && text != "0" {
			l.unitless++
			l.unitlessField, _ = cutUnit(f.name)
		}
	} else if start != "" && end != "" {
		if last, precise, err := p.times.read(end); err == nil && precise && last.Sub(e.Start) <= maxDuration {
			e.Duration, e.Timed = max(last.Sub(e.Start), 0), true
			l.spans++
		}
	}
	if start == "" && e.Precise {
		e.Start = e.Start.Add(-e.Duration)
	}
	return nil
}

func (p *parser) readStatus(l *layout, e *Entry) error {
	for text, f, rest := p.pick(l.roles[Status]); f != nil; text, f, rest = p.pick(rest) {
		if text == "-1" { // HAProxy's, when it sent no response
			return nil
		}
		if status, err := strconv.ParseUint(strings.TrimSuffix(text, ".0"), 10, 16); err == nil && status <= 999 {
			e.Status = int(status)
			f.used++
			return nil
		} else if !l.guesses { // a guess such as "response" may well be something else
			return errors.New("the status is not a number from 0 to 999")
		}
	}
	return nil
}

// cookieSpaces undoes what IIS and CloudFront make of the space between cookies.
var cookieSpaces = strings.NewReplacer(";+", "; ", ";%20", "; ", ";%2520", "; ")

func (p *parser) readHeaders(l *layout, e *Entry) {
	for i, c := range l.headers {
		value := p.take(c)
		if value == "" {
			continue
		}
		if e.Headers == nil {
			e.Headers = make([]string, len(l.headers))
		}
		if p.options.Headers[i] == "Cookie" {
			value = cookieSpaces.Replace(value)
		}
		e.Headers[i] = value
	}
}
