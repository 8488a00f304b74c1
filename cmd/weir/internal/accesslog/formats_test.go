package accesslog

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

const (
	haproxyFront = `192.0.2.1:4000 [10/Oct/2025:13:55:36.250] in~ app/a 1/0/2/30/40 `
	envoyFront   = `[2025-10-10T13:55:36.250Z] "POST /a?b HTTP/2" 401 `
	albFront     = `h2 2025-10-10T13:55:36.290000Z app/x/1 192.0.2.1:4000 10.0.0.5:80 0.001 0.038 0.001 401 401 90 5 `
	albTail      = ` 10.0.0.5:80 0.001 0.038 0.001 401 401 90 5 "GET http://h:80/ HTTP/1.1" "-" - -`
	elbTail      = ` 10.0.0.5:80 0.00004 0.04 0.00003 401 401 7 5 "POST http://h:80/a HTTP/1.1" "curl 8" - -`
	s3Front      = `0a1b2c files [10/Oct/2025:13:55:36 +0000] 192.0.2.1 - REQ1 `
	npmTail      = ` - POST https h "/a\x22?b" [Client 2001:db8::1] [Length 5] [Gzip -] "curl 8" "-"`
	caddyRequest = `{"request": {"remote_ip": "192.0.2.1", "method": "POST", "host": "h", "uri": "/a"}, "status": 401, `
	caddyConsole = "\thttp.log.access.log0\thandled request\t" + caddyRequest + `"duration": 0.04}`
	commonTail   = ` - - ` + stamp + ` "GET / HTTP/1.1" 200 5`
)

// Each log is read as want, from the fields in reading: the format, the client,
// its header, the time, the status and the duration.
var samples = []struct{ log, want, reading string }{
	{`192.0.2.1` + commonTail, "10T11:55:36 192.0.2.1 GET / 200", "common or combined|remote_addr||time_local|status|"},
	{`192.0.2.1, 10.0.0.1` + commonTail, "10T11:55:36 10.0.0.1 GET / 200 for 192.0.2.1", "common or combined|remote_addr||time_local|status|"},
	{
		`203.0.113.1 198.51.100.9` + commonTail, "10T11:55:36 198.51.100.9 GET / 200 for 203.0.113.1",
		"common or combined, with two addresses|second|first|time_local|status|",
	},
	{
		`203.0.113.1, 10.0.0.2 198.51.100.9` + commonTail, "10T11:55:36 198.51.100.9 GET / 200 for 203.0.113.1, 10.0.0.2",
		"common or combined, with two addresses|second|first|time_local|status|",
	},
	{
		haproxyFront + `401 5 - - ---- 1/1/0/0/0 0/0 {h|#22} "POST /a#22?b HTTP/1.1"`, "10T13:55:36.25 192.0.2.1 POST /a%22 401 took 40ms",
		"HAProxy|client_ip||request_date|status_code|Ta:ms",
	},
	{
		`2001:db8::1:4000 [10/Oct/2025:13:55:36.250] in in/<NOSRV> 1/-1/-1/-1/+40 -1 +0 - - CC-- 1/1/0/0/0 0/0 "GET https://h/ HTTP/2.0"`,
		"10T13:55:36.25 2001:db8::1 GET https://h/ 0 took 40ms", "HAProxy|client_ip||request_date||Ta:ms",
	},
	{
		albFront + `"POST https://h:443/a?b HTTP/2.0" "x \"y" C TLSv1.3 arn:t "Root=1" "h" "arn:c" 0 2025-10-10T13:55:36.250000Z "forward" "-" "-"`,
		"10T13:55:36.25 192.0.2.1 POST https://h:443/a 401 took 40ms", "AWS ALB|client:port||request_creation_time|elb_status_code|time - request_creation_time",
	},
	{
		envoyFront + `- 7 5 40 38 "203.0.113.1,192.0.2.1" "curl 8" "id" "h" "10.0.0.5:80"`,
		"10T13:55:36.25 192.0.2.1 POST h/a 401 took 40ms for 203.0.113.1,192.0.2.1 body 7",
		"Envoy|X-FORWARDED-FOR|X-FORWARDED-FOR|START_TIME|RESPONSE_CODE|DURATION:ms",
	},
	{
		envoyFront + `- via_upstream - "-" 7 5 40 38 "-" "curl 8" "id" "h" "10.0.0.5:80" inbound|80|| 127.0.0.6:1 10.0.0.5:80 192.0.2.1:4000 - default`,
		"10T13:55:36.25 192.0.2.1 POST h/a 401 took 40ms body 7",
		"Envoy, as Istio sets it|DOWNSTREAM_REMOTE_ADDRESS||START_TIME|RESPONSE_CODE|DURATION:ms",
	},
	{
		`{"start_time":"2025-10-10T13:55:36.250Z","method":"POST","path":"/a","response_code":401,"duration":5,"authority":"h",` +
			`"x_forwarded_for":null,"downstream_remote_address":"192.0.2.1:4000"}`,
		"10T13:55:36.25 192.0.2.1 POST h/a 401 took 5ms", "Envoy JSON|downstream_remote_address||start_time|response_code|duration:ms",
	},
	{
		`{"ClientAddr":"10.0.0.1:4000","ClientHost":"192.0.2.1","DownstreamStatus":401,"Duration":40000000,"OriginStatus":0,"RequestHost":"h",` +
			`"RequestMethod":"POST","RequestPath":"/a?b\u0026c","StartUTC":"2025-10-10T13:55:36.25Z","time":"2025-10-10T13:55:36Z"}`,
		"10T13:55:36.25 10.0.0.1 POST h/a 401 took 40ms for 192.0.2.1", "Traefik|ClientAddr|ClientHost|StartUTC|DownstreamStatus|Duration:ns",
	},
	{
		`{"ClientIP":"192.0.2.1","ClientRequestHost":"h","ClientRequestMethod":"POST","ClientRequestURI":"/a?b",` +
			`"EdgeEndTimestamp":1760104536040000000,"EdgeResponseStatus":401,"EdgeStartTimestamp":1760104536000000000}`,
		"10T13:55:36 192.0.2.1 POST h/a 401 took 40ms", "Cloudflare|ClientIP||EdgeStartTimestamp|EdgeResponseStatus|EdgeEndTimestamp - EdgeStartTimestamp",
	},
	{
		"#Version: 1.0\n#Fields: date time x-edge-location c-ip cs-method cs(Host) cs-uri-stem sc-status x-host-header time-taken x-forwarded-for\n" +
			"2025-10-10\t13:55:36\tAMS1\t192.0.2.1\tPOST\td1.example\t/a\t401\th\t0.040\t203.0.113.1,%20203.0.113.2",
		"10T13:55:36 192.0.2.1 POST h/a 401 took 40ms for 203.0.113.1,203.0.113.2", "CloudFront|c-ip|x-forwarded-for|time|sc-status|time-taken:s",
	},
	{
		"#Fields: c-ip\n#Fields: date time s-ip cs-method cs-uri-stem cs-uri-query c-ip cs(User-Agent) sc-status sc-substatus time-taken X-Forwarded-For\n" +
			"2025-10-10 13:55:36 10.0.0.5 POST /a b 192.0.2.1 curl+8 401 0 40 203.0.113.1,+203.0.113.2",
		"10T13:55:36 192.0.2.1 POST /a 401 took 40ms for 203.0.113.1,203.0.113.2", "IIS|c-ip|X-Forwarded-For|time|sc-status|time-taken:ms",
	},
	{
		"#Fields: date time c-ip cs-method cs-uri sc-status time-taken\n2025-10-10 13:55:36 192.0.2.1 GET /a?b 200 5",
		"10T13:55:36 192.0.2.1 GET /a 200", "W3C|c-ip||time|sc-status|",
	},
	{
		`{"ts":1760104536.5,"ip":"192.0.2.1","request":"GET /a","status":"ok","response":401,"duration":5}`,
		"10T13:55:36.5 192.0.2.1 GET /a 401", "JSON|ip||ts|response|",
	},
	{
		`{"ts":1760104536.5,"ip":"192.0.2.1","request":"GET /a","response":{"status":401},"duration_ms":5}`,
		"10T13:55:36.495 192.0.2.1 GET /a 401 took 5ms", "JSON|ip||ts|response.status|duration_ms:ms",
	},
	{
		`h2 2025-10-10T13:55:36.25Z app/x/1 2001:db8::5:6:7:8:4430` + albTail,
		"10T13:55:36.25 2001:db8::5:6:7:8 GET http://h:80/ 401", "AWS ALB|client:port||time|elb_status_code|",
	},
	{
		`h2 2025-10-10T13:55:36.25Z app/x/1 2001:db8:1:2::7:51234` + albTail,
		"10T13:55:36.25 2001:db8:1:2::7 GET http://h:80/ 401", "AWS ALB|client:port||time|elb_status_code|",
	},
	{
		`h2 2025-10-10T13:55:36.25Z app/x/1 2001:db8:1:2:3:4:5:6:4430` + albTail,
		"10T13:55:36.25 2001:db8:1:2:3:4:5:6 GET http://h:80/ 401", "AWS ALB|client:port||time|elb_status_code|",
	},
	{
		`h2 2025-10-10T13:55:36.25Z app/x/1 [2001:db8::7]:4430` + albTail,
		"10T13:55:36.25 2001:db8::7 GET http://h:80/ 401", "AWS ALB|client:port||time|elb_status_code|",
	},
	{
		`2025-10-10T13:55:36.250000Z lb 192.0.2.1:4430` + elbTail,
		"10T13:55:36.25 192.0.2.1 POST http://h:80/a 401 took 40ms body 7", "AWS classic ELB|client:port||timestamp|elb_status_code|backend_processing_time:s",
	},
	{
		`2025-10-10T13:55:36.250000Z lb 2001:db8::5:6:4430` + elbTail,
		"10T13:55:36.25 2001:db8::5:6 POST http://h:80/a 401 took 40ms body 7", "AWS classic ELB|client:port||timestamp|elb_status_code|backend_processing_time:s",
	},
	{
		s3Front + `REST.GET.OBJECT a "GET /a HTTP/1.1" 401 - 5 5 40 39 "-" "curl 8" - id - - - h - - -`,
		"10T13:55:36 192.0.2.1 GET h/a 401 took 40ms", "AWS S3|remote_ip||time|http_status|total_time:ms",
	},
	{
		strings.ReplaceAll("2025-10-10 13:55:36 AMS1 5 192.0.2.1 POST d1.example /a 401 - curl - - Miss id h https 9 0.040 203.0.113.1,%20203.0.113.2 TLSv1.3", " ", "\t"),
		"10T13:55:36 192.0.2.1 POST h/a 401 took 40ms for 203.0.113.1,203.0.113.2", "CloudFront, with no #Fields line|c-ip|x-forwarded-for|time|sc-status|time-taken:s",
	},
	{
		stamp + ` - 200 401` + npmTail,
		"10T11:55:36 2001:db8::1 POST h/a\" 401", "Nginx Proxy Manager|remote_addr||time_local|status|",
	},
	{
		stamp + ` MISS 502, 200 401` + npmTail,
		"10T11:55:36 2001:db8::1 POST h/a\" 401", "Nginx Proxy Manager|remote_addr||time_local|status|",
	},
	{
		stamp + ` 401` + npmTail,
		"10T11:55:36 2001:db8::1 POST h/a\" 401", "Nginx Proxy Manager, with no upstream|remote_addr||time_local|status|",
	},
	{
		"2025/10/10 13:55:36.290\t\x1b[34mINFO\x1b[0m" + caddyConsole,
		"10T13:55:36.25 192.0.2.1 POST h/a 401 took 40ms", "Caddy's console|request.remote_ip||ts|status|duration:s",
	},
	{
		"2025-10-10T13:55:36.290Z\tINFO" + caddyConsole,
		"10T13:55:36.25 192.0.2.1 POST h/a 401 took 40ms", "Caddy's console|request.remote_ip||ts|status|duration:s",
	},
	{
		caddyRequest + `"ts":1760104536.25,"duration":20}`,
		"10T13:55:36.25 192.0.2.1 POST h/a 401", "Caddy|request.remote_ip||ts|status|",
	},
	{
		envoyFront + `- 0 5 40 38 "[2001:db8::7]" "curl 8" "id" "h" "10.0.0.5:80"`,
		"10T13:55:36.25 2001:db8::7 POST h/a 401 took 40ms for [2001:db8::7]", "Envoy|X-FORWARDED-FOR|X-FORWARDED-FOR|START_TIME|RESPONSE_CODE|DURATION:ms",
	},
	{
		`{"time":"2025-10-10T13:55:36+00:00","remote_addr":"","x_forwarded_for":"192.0.2.1","vhost":"h","method":"GET","path":"/a","status":401}`,
		"10T13:55:36 192.0.2.1 GET h/a 401 for 192.0.2.1", "JSON|x_forwarded_for|x_forwarded_for|time|status|",
	},
}

func TestEachFormatSaysWhichFieldsItRead(t *testing.T) {
	for _, c := range samples {
		e, p, err := read(Options{ClientHeader: xff}, c.log)
		readings, _ := (&Stream{parser: p}).Readings()
		if err != nil || brief(e) != c.want || len(readings) != 1 {
			t.Errorf("%s\ngot  %s, %v\nwant %s", c.log, brief(e), err, c.want)
			continue
		}
		r := readings[0]
		if got := strings.Join([]string{r.Format, r.Client, r.Forwarded, r.Time, r.Status, r.Duration}, "|"); got != c.reading {
			t.Errorf("%s\ngot  %s\nwant %s", c.log, got, c.reading)
		}
	}
}

var prefixes = []string{
	"Oct  3 13:55:36 web1 nginx: ",
	"<134>Oct 10 13:55:36 haproxy[12]: ",
	"2025-10-10T13:55:36.123456+02:00 10.0.0.7 haproxy[12]: ",
	"<134>1 2025-10-10T13:55:36Z web1 nginx 12 - - ",
	`<134>1 2025-10-10T13:55:36Z web1 nginx 12 - [meta a="b c"] `,
	"2025-10-10T13:55:36.123456789Z stdout F ",
	"web-1  | 2025-10-10T13:55:36.123456789Z ",
	"[pod/web-1/nginx] ",
}

func TestAnyFormatIsReadBehindAPrefixOrInsideAWrapper(t *testing.T) {
	wrappers := []func(string) string{
		func(line string) string { return `{"log":` + quote(line+"\n") + `,"stream":"stdout","time":"x"}` },
		func(line string) string { return `{"_PID":"12","MESSAGE":` + quote(line) + `}` },
	}
	for _, prefix := range prefixes {
		wrappers = append(wrappers, func(line string) string { return prefix + line })
	}
	for _, c := range samples {
		for _, wrap := range wrappers {
			lines := strings.Split(c.log, "\n")
			for i := range lines {
				lines[i] = wrap(lines[i])
			}
			if e, err := parse(strings.Join(lines, "\n"), xff); err != nil || brief(e) != c.want {
				t.Errorf("%s\ngot  %s, %v\nwant %s", lines, brief(e), err, c.want)
			}
		}
	}
}

func quote(s string) string {
	b, _ := json.Marshal(s)
	return string(b)
}

func named(t *testing.T, fields ...string) Options {
	t.Helper()
	o := Options{ClientHeader: xff}
	for _, f := range fields {
		if err := o.Fields.Set(f); err != nil {
			t.Fatal(err)
		}
	}
	return o
}

func TestNamedFieldsReplaceAFormatsOwn(t *testing.T) {
	for _, c := range []struct{ log, fields, want string }{
		{
			`{"at":1760104536.5,"ts":1,"ip":"10.9.9.9","net":{"peer":"192.0.2.1"},"http.verb":"GET","to":"/a","code":401,"took":5,"via":"203.0.113.1"}`,
			"start=at client=net.peer method=http.verb path=to status=code duration=took:ms header.x-forwarded-for=via",
			"10T13:55:36.5 192.0.2.1 GET /a 401 took 5ms for 203.0.113.1",
		},
		{caddyRequest + `"ts":1760104536.29,"duration":40}`, "duration=duration:ms", "10T13:55:36.25 192.0.2.1 POST h/a 401 took 40ms"},
		{haproxyFront + `200 5 - - ---- 1/1/0/0/0 0/0 {2001:db8::1:2} "GET /"`, "client=capture1", "10T13:55:36.25 2001:db8::1:2 GET / 200 took 40ms"},
		{`10.0.0.1 192.0.2.1, 10.0.0.2` + commonTail, "client=first forwarded=second", "10T11:55:36 10.0.0.1 GET / 200 for 192.0.2.1, 10.0.0.2"},
		{
			haproxyFront + `200 5 - - ---- 1/1/0/0/0 0/0 {h|203.0.113.1} {x} "GET / HTTP/1.1"`, "host=capture1 forwarded=capture2",
			"10T13:55:36.25 192.0.2.1 GET h/ 200 took 40ms for 203.0.113.1",
		},
	} {
		e, p, err := read(named(t, strings.Fields(c.fields)...), c.log)
		if _, notes := (&Stream{parser: p}).Readings(); err != nil || brief(e) != c.want || notes != nil {
			t.Errorf("%s\ngot  %s, %v, %q\nwant %s", c.log, brief(e), err, notes, c.want)
		}
	}
	for field, want := range map[string]string{"status": "ROLE=FIELD", "code=x": "not a role", "duration=took:min": "the unit", "client=b": "twice"} {
		o := named(t, "client=a")
		if err := o.Fields.Set(field); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", field, err, want)
		}
	}
}

func TestWhatIsAmbiguousOrHadNoEffectIsANote(t *testing.T) {
	const front = `{"ts":1760104536.5,"request":"GET /","remote_addr":"10.0.0.1",`
	for _, c := range []struct{ log, fields, want string }{
		{`203.0.113.1 198.51.100.9` + commonTail, "", "--field client=first"},
		{front + `"duration":5}`, "", "--field duration=duration:UNIT"},
		{front + `"took":5}`, "duration=took", "--field duration=took:UNIT"},
		{caddyRequest + `"ts":1760104536.25,"duration":250000}`, "", "duration_format. Give it with --field duration=duration:UNIT"},
		{`{"ts":1760104536,"request":"GET /","x-forward-for":"192.0.2.1"}`, "", "the last address of x-forward-for"},
		{front + `"client_ip":"192.0.2.1"}`, "", "--field client=client_ip"},
		{front + `"status":200}`, "status=code", "--field status=code had no effect"},
		{front + `"key":"k"}`, "header.X-Key=key", "does not read that header"},
	} {
		_, p, err := read(named(t, strings.Fields(c.fields)...), c.log)
		if _, notes := (&Stream{parser: p}).Readings(); err != nil || !strings.Contains(strings.Join(notes, ""), c.want) {
			t.Errorf("%s\ngot %q, %v, want %s", c.log, notes, err, c.want)
		}
	}
}

func TestHeadersAreFoundUnderEachFormatsNames(t *testing.T) {
	const traefik = `{"ClientAddr":"192.0.2.1:1","RequestMethod":"GET","RequestPath":"/","StartUTC":"2025-10-10T13:55:36Z",`
	for log, want := range map[string][]string{
		`{"ts":1760104536,"request":"GET /","ip":"192.0.2.1","http_x_api_key":"k","http_cookie":"a=1; b=2"}`:                 {"k", "a=1; b=2"},
		`{"ts":1760104536,"request":{"remote_ip":"::1","method":"GET","uri":"/","headers":{"X-Api-Key":["k"],"Cookie":[]}}}`: {"k", ""},
		traefik + `"request_X-Api-Key":"k"}`:        {"k", ""},
		traefik + `"request_X-Api-Key":"REDACTED"}`: nil,
		"#Fields: date time c-ip cs-method cs-uri cs(X-API-Key) cs(Cookie)\n2025-10-10 13:55:36 ::1 GET / k a=1;+b=2": {"k", "a=1; b=2"},
	} {
		if e, _, err := read(Options{Headers: []string{"X-Api-Key", "Cookie"}}, log); err != nil || !slices.Equal(e.Headers, want) {
			t.Errorf("%s\ngot %q, %v", log, e.Headers, err)
		}
	}
}

// The scanner accepts every object that encoding/json does, and finds the same strings.
func FuzzJSON(f *testing.F) {
	f.Add(`{"b":{"a":[1,{"a":null}],"c":{}}, "a":"x\\\"\u00e9\\", "d":-1.5E+3}`)
	f.Fuzz(func(t *testing.T, line string) {
		r := newRecord()
		a := r.want("a")
		err := new(jsonScanner).scan(line, &r)
		var object map[string]any
		comparable := utf8.ValidString(line) && !strings.ContainsAny(line, "\r\n") && strings.Count(line, "[")+strings.Count(line, "{") < maxDepth
		if !comparable || json.Unmarshal([]byte(line), &object) != nil {
			return
		}
		if want, _ := object["a"].(string); err != nil || want != "" && r.values[a] != want {
			t.Fatalf("got %q, %v, want %q", r.values[a], err, want)
		}
	})
}

func TestLinesThatAreNoRequestsAreKnownAsSuch(t *testing.T) {
	for _, line := range []string{
		"192.0.2.1:4000 [10/Oct/2025:13:55:36.250] web/1: SSL handshake failure",
		"haproxy[12]: 2001:db8::1:4000 [10/Oct/2025:13:55:36.250] web/1: Connection closed during SSL handshake",
		s3Front + `REST.COPY.OBJECT_GET a - 200 - - 5 - - - - - id`,
		s3Front + `S3.EXPIRE.OBJECT a "-" - - - 5 - - "-" "-" - id`,
		`2025-10-10T13:55:36.25Z lb 192.0.2.1:4000 10.0.0.5:80 0.001 0.001 0.001 - - 82 305 "- - - " "-" - -`,
		stamp + ` - - 400 - - http h "-" [Client 192.0.2.1] [Length 5]`,
		"2025/10/10 13:55:36.290\tERROR\thttp.log.error\tdial failed\t" + caddyRequest + `"duration": 0.04}`,
	} {
		if _, err := parse(line, xff); !errors.Is(err, errNoRequest) {
			t.Errorf("%s\ngot %v", line, err)
		}
	}
}

// A line that is cut short is refused, or gives the same client, request and status.
func TestNoCutLineIsMisread(t *testing.T) {
	for _, c := range samples {
		want, p, _ := read(Options{}, c.log)
		for end := range len(c.log) {
			var got Entry
			var table w3cTable
			var err error
			for line := range strings.SplitSeq(c.log[:end], "\n") {
				err = p.parse(line, &table, &got)
			}
			same := got.Peer == want.Peer && got.Method == want.Method && got.Target == want.Target && got.Status == want.Status
			if err == nil && !same {
				t.Errorf("%s\ngot %s", c.log[:end], brief(got))
			}
		}
	}
}
