package accesslog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// nginx has no JSON format of its own: people name the keys after its
// variables, or choose one of a few other words. The first key present counts.
var (
	timeKeys     = []string{"msec", "ts", "time_iso8601", "time_local", "time", "timestamp", "@timestamp"}
	peerKeys     = []string{"remote_addr", "remote_ip", "client_ip", "ip"}
	methodKeys   = []string{"request_method", "method"}
	targetKeys   = []string{"request_uri", "uri", "path", "url"}
	hostKeys     = []string{"http_host", "host", "vhost"}
	statusKeys   = []string{"status", "response_status", "status_code"}
	durationKeys = []string{"request_time", "duration"}
)

type object map[string]any

// get returns the first of the keys' values that says something, as text. The
// lines of a header are joined with commas.
func (o object) get(keys ...string) string {
	for _, key := range keys {
		var text string
		switch v := o[key].(type) {
		case string:
			text = v
		case json.Number:
			if text = v.String(); strings.ContainsAny(text, "eE") {
				f, _ := v.Float64()
				text = strconv.FormatFloat(f, 'f', -1, 64)
			}
		case []any:
			lines := make([]string, len(v))
			for i, line := range v {
				lines[i], _ = line.(string)
			}
			text = strings.Join(lines, ", ")
		}
		if text != "" && text != "-" {
			return text
		}
	}
	return ""
}

func (o object) has(key string) bool {
	_, ok := o[key]
	return ok
}

func parseJSON(line, header string) (e Entry, err error) {
	top, err := decodeObject(line)
	if err != nil {
		return e, err
	}
	if inner := top.get("log"); inner != "" && top.has("stream") { // Docker's json-file
		return parse(strings.TrimSpace(inner), header)
	}
	// Caddy has the same facts one level down.
	request := top
	if nested, ok := top["request"].(map[string]any); ok {
		request = nested
		if !top.has("status") || strings.HasPrefix(top.get("logger"), "http.log.error") {
			return e, errors.New("this is not an access log entry")
		}
	}

	when, peer := top.get(timeKeys...), request.get(peerKeys...)
	switch {
	case when == "":
		return e, missing("time", timeKeys)
	case peer == "":
		return e, missing("client", peerKeys)
	}
	if err := cmp.Or(e.setTime(when), e.setPeer(peer), e.setStatus(top.get(statusKeys...))); err != nil {
		return e, err
	}
	e.setDuration(top.get(durationKeys...))
	e.Host = request.get(hostKeys...)

	headers, _ := request["headers"].(map[string]any)
	e.BodyBytes, _ = strconv.ParseInt(cmp.Or(object(headers).get("Content-Length"), top.get("content_length", "http_content_length")), 10, 64)
	if header != "" {
		variable := strings.ReplaceAll(strings.ToLower(header), "-", "_")
		e.Forwarded = cmp.Or(object(headers).get(header), top.get("http_"+variable, variable))
	}

	method, target := request.get(methodKeys...), request.get(targetKeys...)
	switch whole := top.get("request"); {
	case strings.Contains(whole, " "):
		return e, e.setRequestLine(whole)
	case method != "":
		return e, e.setRequest(method, cmp.Or(target, whole))
	case top.has("request") || e.Status == 400:
		return e, errNoRequest
	}
	return e, missing("request", []string{"request", "request_method and request_uri"})
}

func missing(what string, keys []string) error {
	return fmt.Errorf("no key holds the %s; want %s", what, strings.Join(keys, ", or "))
}

func decodeObject(line string) (object, error) {
	// Without escape=json, nginx writes \xHH, which JSON does not have.
	if strings.Contains(line, `\x`) {
		line = nginxEscapes.Replace(line)
	}
	var o object
	d := json.NewDecoder(strings.NewReader(line))
	d.UseNumber()
	if err := d.Decode(&o); err != nil || strings.Trim(line[d.InputOffset():], ", \t") != "" {
		return nil, errors.New("not one whole JSON object; want one on each line")
	}
	return o, nil
}

var nginxEscapes = strings.NewReplacer(`\\`, `\\`, `\x`, `\u00`)
