package proxy

import (
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/protobuf/proto"

	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/grpcrefusal"
)

func isGRPC(r *http.Request) bool {
	if r.ProtoMajor != 2 || r.Method != http.MethodPost {
		return false
	}
	rest, found := strings.CutPrefix(r.Header.Get("Content-Type"), "application/grpc")
	return found && (rest == "" || rest[0] == '+' || rest[0] == ';')
}

var grpcCodes = map[int]code.Code{
	http.StatusBadRequest:            code.Code_INTERNAL,
	http.StatusRequestTimeout:        code.Code_DEADLINE_EXCEEDED,
	http.StatusRequestEntityTooLarge: code.Code_RESOURCE_EXHAUSTED,
	http.StatusBadGateway:            code.Code_UNAVAILABLE,
	http.StatusServiceUnavailable:    code.Code_UNAVAILABLE,
	http.StatusGatewayTimeout:        code.Code_DEADLINE_EXCEEDED,
}

// setGRPCStatus makes h the header of a response that has only trailers. A gRPC client
// takes nearly any HTTP error for Unavailable, and tries again at once.
func setGRPCStatus(h http.Header, r *http.Request, status int, refusal *httpguard.Refusal) {
	h.Set("Content-Type", "application/grpc")
	delete(h, "Content-Length")
	if refusal == nil {
		setGRPCCode(h, status)
		return
	}
	told := grpcrefusal.New(engine.Decision{Reason: engine.Reason(refusal.Reason), Limit: refusal.Limit, RetryAfter: refusal.RetryAfter})
	h.Set("Grpc-Status", strconv.Itoa(int(told.Status.GetCode())))
	h.Set("Grpc-Message", told.Status.GetMessage())
	if details, err := proto.Marshal(told.Status); err == nil {
		h.Set("Grpc-Status-Details-Bin", base64.RawStdEncoding.EncodeToString(details))
	}
	if pushback := told.Pushback(grpcDeadline(r)); pushback != "" {
		h.Set(grpcrefusal.PushbackKey, pushback)
	}
}

// setGRPCCode puts an HTTP status of the proxy's own in gRPC's terms.
func setGRPCCode(h http.Header, status int) {
	h.Set("Grpc-Status", strconv.Itoa(int(grpcCodes[status])))
	h.Set("Grpc-Message", "weir: "+http.StatusText(status))
}

var grpcUnits = map[string]time.Duration{
	"H": time.Hour, "M": time.Minute, "S": time.Second, "m": time.Millisecond, "u": time.Microsecond, "n": time.Nanosecond,
}

// grpcDeadline returns when the caller gives up, if it has said.
func grpcDeadline(r *http.Request) (_ time.Time, limited bool) {
	text := r.Header.Get("Grpc-Timeout")
	digits := max(len(text)-1, 0)
	count, err := strconv.ParseUint(text[:digits], 10, 32)
	unit := grpcUnits[text[digits:]]
	if err != nil || unit == 0 || time.Duration(count) > never/unit {
		return time.Time{}, false
	}
	return time.Now().Add(time.Duration(count) * unit), true
}
