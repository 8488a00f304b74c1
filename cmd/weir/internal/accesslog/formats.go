package accesslog

import "strings"

// A format says which fields of a line play which role. Of several names, the
// first that has a value counts. Nested JSON keys are joined with dots, and the
// name of a duration ends in its unit, if the format fixes one.
type format struct {
	name string

	// A line has the format if it fits the template, or else if it has one of the
	// marks, which are fields that only this format has.
	line, marks string

	fields [roles]string // none for lines that are not requests

	standIn      string // fields with X-Forwarded-For, whose last address stands for a missing peer
	clientPort   bool   // the client always ends in a port, even IPv6 with no brackets
	headers      string // what stands before a request header's name; "." for nothing
	forwardedFor string // a field that holds X-Forwarded-For under another name

	// Where a server writes other entries of the same shape, the access
	// entries are those whose kindField starts with kind.
	kindField, kind string

	// These go with a template.
	decode       func(string) string         // undoes the escapes in a field
	splitRest    func(*parser, string) error // reads the field named rest
	unlessFields bool                        // the template could fit a W3C line, so a #Fields line rules it out
	remedy       string                      // for a line that stops fitting

	guesses      bool   // the names are only customary
	unitOptional string // the setting by which a duration without a fraction may have another unit
	caveat       string // for the report
}

// The formats that a line has when no template or mark says otherwise.
const (
	common = iota
	commonTwoAddresses
	w3c
	otherJSON
)

// Parts that several templates share.
const (
	envoyColumns = ` <BYTES_SENT> <DURATION> <UPSTREAM_SERVICE_TIME> "<X-FORWARDED-FOR>" "<USER-AGENT>" "<X-REQUEST-ID>" "<AUTHORITY>" "<UPSTREAM_HOST>"`
	npmColumns   = `<#status> - <request_method> <scheme> <host> ^"<request_uri>" [Client <remote_addr>]?`
	s3Columns    = `<bucket_owner> <bucket> [<#+time>] <remote_ip> <requester> <request_id> <protocol>.<operation> <key> `
)

// Templates are tried in this order.
var formats = []format{
	common: {name: "common or combined", fields: [roles]string{
		Client: "remote_addr", Forwarded: "after_user_agent", End: "time_local", Request: "request",
		Host: "host", Status: "status", User: "remote_user",
	}},
	commonTwoAddresses: {name: "common or combined, with two addresses", fields: [roles]string{
		Client: "second", Forwarded: "first", End: "time_local", Request: "request", Status: "status", User: "remote_user",
	}, caveat: "Lines start with two addresses, which could be the client header and the peer in either order, or a virtual host and the peer. " +
		"They were read as the header, then the peer. For the other order, give --field client=first --field forwarded=second."},
	w3c: {name: "W3C", fields: w3cFields("time-taken"), headers: ". cs("},
	otherJSON: {name: "JSON", guesses: true, fields: [roles]string{
		// nginx has no JSON format of its own: people name the keys after its
		// variables, or choose one of a few other words.
		Client:   "remote_addr remote_ip client_ip ip clientip request.client_ip request.ip",
		End:      "msec ts time_iso8601 time_local time timestamp @timestamp",
		Start:    "start_time",
		Request:  "request",
		Method:   "request_method method verb request.method",
		Path:     "request_uri uri path url request.uri request.path request.url request",
		Query:    "args query_string query request_query",
		Host:     "http_host host vhost request.host",
		Status:   "status response_status status_code response_code response response.status response.status_code",
		Duration: "request_time:s duration_ms:ms latency_ms:ms duration latency",
		Length:   "content_length http_content_length",
		User:     "remote_user",
	}, headers: "http_ . headers. request.headers.", forwardedFor: "x-forward-for",
		standIn: "x_forwarded_for x-forwarded-for x-forward-for http_x_forwarded_for"},

	{name: "HAProxy error", line: `<client_ip> [<#accept_date>] <frontend>/<bind>: ?`},
	{
		name: "HAProxy", line: `<client_ip> [<#request_date>] <frontend> <backend>/^<server> <TR>/<Tw>/<Tc>/<Tr>/<Ta> <status_code> <+rest>`,
		fields: [roles]string{
			Client: "client_ip", Start: "request_date", Request: "http_request", Status: "status_code", Duration: "Ta:ms",
		}, clientPort: true, splitRest: splitHAProxy, remedy: "; set option httplog",
	},
	{
		name: "AWS ALB", line: `<type> <#time> app/^<elb> <client:port> <target:port> <request_processing_time> <target_processing_time> ` +
			`<response_processing_time> <elb_status_code> <target_status_code> <received_bytes> <sent_bytes> "<request>" "<user_agent>"?` +
			` <ssl_cipher> <ssl_protocol> <target_group_arn> "<trace_id>" "<domain_name>" "<chosen_cert_arn>" <matched_rule_priority> <request_creation_time> `,
		fields: [roles]string{
			Client: "client:port", Start: "request_creation_time", End: "time", Request: "request", Status: "elb_status_code",
		}, clientPort: true,
	},
	{
		name: "AWS classic ELB", line: `<#timestamp> <elb> <client:port> <backend:port> <request_processing_time> <backend_processing_time> ` +
			`<response_processing_time> <elb_status_code> <backend_status_code> <#received_bytes> <#sent_bytes> "^<request>"?`,
		fields: [roles]string{
			Client: "client:port", Start: "timestamp", Request: "request", Status: "elb_status_code",
			Duration: "backend_processing_time:s", Length: "received_bytes",
		}, clientPort: true, unlessFields: true,
	},
	{name: "AWS S3 operation", line: s3Columns + `- ?`},
	{
		name: "AWS S3", line: s3Columns + `^"<request_uri>" <http_status> <error_code> <bytes_sent> <object_size> <total_time> ?<turn_around_time> ` +
			`"<referer>" "<user_agent>" <version_id> <host_id> <signature_version> <cipher_suite> <authentication_type> <host_header> `,
		fields: [roles]string{
			Client: "remote_ip", Start: "time", Request: "request_uri", Host: "host_header", Status: "http_status", Duration: "total_time:ms",
		},
	},
	{
		name: "CloudFront, with no #Fields line", line: strings.ReplaceAll(`<#date> <#time> <x-edge-location> <#sc-bytes> ^<c-ip> <cs-method> <cs(host)> `+
			`<cs-uri-stem> <sc-status> <+cs(referer)> <+cs(user-agent)> <+cs-uri-query> <+cs(cookie)> <x-edge-result-type> <x-edge-request-id> `+
			`<x-host-header> <cs-protocol> <#cs-bytes> <#time-taken>? <+x-forwarded-for> `, " ", "\t"),
		fields: w3cFields("time-taken:s"), headers: ". cs(", decode: listSpaces.Replace, unlessFields: true, remedy: "; put its #Fields line first",
		caveat: "CloudFront's columns were taken to be in their standard order. If you chose others, put the log's #Fields line first.",
	},
	{
		name: "Envoy", line: `[<#START_TIME>] "<request>" <RESPONSE_CODE> <RESPONSE_FLAGS> <#BYTES_RECEIVED>^` + envoyColumns,
		fields: envoyFields(""), standIn: "X-FORWARDED-FOR", forwardedFor: "X-FORWARDED-FOR", remedy: envoyRemedy,
	},
	{
		name: "Envoy, as Istio sets it", line: `[<#START_TIME>] "^<request>" <RESPONSE_CODE> <RESPONSE_FLAGS> <RESPONSE_CODE_DETAILS> ` +
			`<CONNECTION_TERMINATION_DETAILS> "<UPSTREAM_TRANSPORT_FAILURE_REASON>" <BYTES_RECEIVED>` + envoyColumns +
			` <UPSTREAM_CLUSTER> <UPSTREAM_LOCAL_ADDRESS> <DOWNSTREAM_LOCAL_ADDRESS> <DOWNSTREAM_REMOTE_ADDRESS> <REQUESTED_SERVER_NAME> <ROUTE_NAME>`,
		fields: envoyFields("DOWNSTREAM_REMOTE_ADDRESS"), forwardedFor: "X-FORWARDED-FOR", remedy: envoyRemedy,
	},
	{name: "Nginx Proxy Manager", line: `[<#+time_local>] <upstream_cache_status> <,upstream_status> ` + npmColumns, fields: npmFields, decode: unescape},
	{name: "Nginx Proxy Manager, with no upstream", line: `[<#+time_local>] ` + npmColumns, fields: npmFields, decode: unescape},
	{
		name: "Caddy's console", line: "<#+ts>\t<level>\thttp.log.access^<+suffix>\t<+msg>\t<+rest>", splitRest: splitJSON,
		fields: caddyFields, headers: "request.headers.", unitOptional: "duration_format",
	},
	{name: "Caddy's other entries", line: "<#+ts>\t<level>\t<logger>\t<+msg>\t{?"},
	{name: "Caddy's entries with no logger", line: "<#+ts>\t<level>\t<+msg>\t{?"},

	{
		name: "Caddy", marks: "request.remote_ip request.remote_addr", kindField: "logger", kind: "http.log.access",
		fields: caddyFields, headers: "request.headers.", unitOptional: "duration_format",
	},
	{name: "Traefik", marks: "DownstreamStatus RequestMethod", fields: [roles]string{
		Client: "ClientAddr ClientHost", Start: "StartUTC StartLocal", Method: "RequestMethod", Path: "RequestPath", Host: "RequestHost",
		Status: "DownstreamStatus", Duration: "Duration:ns", Length: "RequestContentSize", User: "ClientUsername",
	}, headers: "request_", forwardedFor: "ClientHost"},
	{name: "Envoy JSON", marks: "downstream_remote_address response_flags", fields: [roles]string{
		Client: "downstream_remote_address", Start: "start_time", Method: "method", Path: "path x-envoy-origin-path",
		Host: "authority :authority", Status: "response_code", Duration: "duration:ms", Length: "bytes_received",
	}, headers: ".", standIn: "x_forwarded_for x-forwarded-for"},
	{name: "Cloudflare", marks: "EdgeStartTimestamp ClientRequestMethod", fields: [roles]string{
		Client: "ClientIP", Start: "EdgeStartTimestamp", End: "EdgeEndTimestamp", Method: "ClientRequestMethod",
		Path: "ClientRequestURI ClientRequestPath", Host: "ClientRequestHost", Status: "EdgeResponseStatus",
	}, headers: "RequestHeaders."},
	{name: "CloudFront", marks: "x-edge-location x-edge-request-id", fields: w3cFields("time-taken:s"), headers: ". cs("},
	{name: "IIS", marks: "s-sitename sc-win32-status sc-substatus", fields: w3cFields("time-taken:ms"), headers: ". cs("},
}

var caddyFields = [roles]string{
	Client: "request.remote_ip request.remote_addr", End: "ts time timestamp", Method: "request.method", Path: "request.uri",
	Host: "request.host", Status: "status", Duration: "duration:s", Length: "request.headers.Content-Length",
}

var npmFields = [roles]string{
	Client: "remote_addr", End: "time_local", Method: "request_method", Path: "request_uri", Host: "host", Status: "status",
}

// Envoy does not escape quotes, so a client's header can add columns.
const envoyRemedy = "; log JSON instead"

func envoyFields(client string) [roles]string {
	return [roles]string{
		Client: client, Start: "START_TIME", Request: "request", Host: "AUTHORITY",
		Status: "RESPONSE_CODE", Duration: "DURATION:ms", Length: "BYTES_RECEIVED",
	}
}

// w3cFields takes the duration, on whose unit the writers of this format differ.
func w3cFields(duration string) [roles]string {
	return [roles]string{
		Client: "c-ip", Date: "date", End: "time", Method: "cs-method", Path: "cs-uri-stem cs-uri", Query: "cs-uri-query",
		Host: "x-host-header cs-host cs(host)", Status: "sc-status", Duration: duration, User: "cs-username",
	}
}
