package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/gateset"
)

const (
	maxBody     = 1 << 20
	bodyTimeout = 10 * time.Second
)

// An action answers one method of one endpoint with a value to encode.
type action func(*Handler, *http.Request) (any, error)

var endpoints = map[string]map[string]action{
	"status":   {http.MethodGet: get((*Handler).status)},
	"history":  {http.MethodGet: get((*Handler).history)},
	"audit":    {http.MethodGet: get((*Handler).changes)},
	"reload":   {http.MethodPost: post((*Handler).reload)},
	"lists":    {http.MethodGet: get((*Handler).lists), http.MethodPost: post((*Handler).changeList)},
	"peek":     {http.MethodPost: post((*Handler).peek)},   // not a GET: a URL would put the key in access logs
	"lookup":   {http.MethodPost: post((*Handler).lookUp)}, // likewise
	"rules":    {http.MethodGet: get((*Handler).rules)},
	"reset":    {http.MethodPost: post((*Handler).reset)},
	"shadow":   {http.MethodPost: post((*Handler).setShadow)},
	"brake":    {http.MethodGet: get((*Handler).brakeAudit), http.MethodPost: post((*Handler).setBrake)},
	"networks": {http.MethodPost: post((*Handler).setNetworks)},
}

var errNoEndpoint = failf(http.StatusNotFound, "no such endpoint; the page's path ends in a slash, and the endpoints are under api/v1/")

func get[Out any](f func(*Handler) Out) action {
	return func(h *Handler, _ *http.Request) (any, error) { return f(h), nil }
}

// post decodes the request, and checks its author if it has one.
func post[In, Out any](f func(*Handler, context.Context, In) (Out, error)) action {
	return func(h *Handler, r *http.Request) (any, error) {
		var in In
		if err := decode(r, &in); err != nil {
			return nil, err
		}
		if change, ok := any(in).(interface{ checkAuthor() error }); ok {
			if err := change.checkAuthor(); err != nil {
				return nil, err
			}
		}
		return f(h, r.Context(), in)
	}
}

func (h *Handler) serveEndpoint(w http.ResponseWriter, r *http.Request, name string) {
	methods := endpoints[name]
	if methods == nil {
		writeError(w, errNoEndpoint)
		return
	}
	act := methods[r.Method]
	if act == nil {
		allowed := strings.Join(slices.Sorted(maps.Keys(methods)), ", ")
		w.Header().Set("Allow", allowed)
		writeError(w, failf(http.StatusMethodNotAllowed, "%s takes %s", name, allowed))
		return
	}
	out, err := act(h, r)
	if err != nil {
		writeError(w, err)
		return
	}
	writeJSON(w, http.StatusOK, out)
}

func decode(r *http.Request, into any) error {
	tooLarge := failf(http.StatusRequestEntityTooLarge, "the body is over 1 MiB; send less at a time")
	if r.ContentLength > maxBody {
		return tooLarge
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBody+1))
	if err != nil {
		return invalidf("the body did not arrive whole") // err would name the peer
	}
	if len(body) > maxBody {
		return tooLarge
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	var mistyped *json.UnmarshalTypeError
	switch err := decoder.Decode(into); {
	case errors.Is(err, io.EOF):
		return invalidf("the body is empty; send a JSON object")
	case errors.As(err, &mistyped) && mistyped.Field != "":
		field := mistyped.Field[strings.LastIndexByte(mistyped.Field, '.')+1:]
		return invalidf("%s: cannot be a JSON %.40s", field, mistyped.Value)
	case mistyped != nil:
		return invalidf("the body is a JSON %.40s; send an object", mistyped.Value)
	case err != nil:
		return invalidf("the body: %.200s", strings.TrimPrefix(err.Error(), "json: "))
	case len(bytes.TrimSpace(body[decoder.InputOffset():])) > 0:
		return invalidf("the body goes on after its JSON object; send one")
	}
	return checkFields(body)
}

// checkFields refuses what the decoder lets by in silence: a field given twice,
// and an empty gate, limit or tenant. Leaving those out means all of them, which
// a script with an unset variable does not mean.
func checkFields(body []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(body))
	_, _ = decoder.Token() // the body has been decoded, so no step can fail
	var seen []string
	for decoder.More() {
		key, _ := decoder.Token()
		var value json.RawMessage
		_ = decoder.Decode(&value)
		name := fmt.Sprint(key)
		same := func(other string) bool { return strings.EqualFold(name, other) } // as the decoder matches them
		if slices.ContainsFunc(seen, same) {
			return invalidf("%s: is given twice; keep one", name)
		}
		if slices.ContainsFunc([]string{"gate", "limit", "tenant"}, same) && (string(value) == `""` || string(value) == "null") {
			return invalidf("%s: is empty; name one, or leave the field out", name)
		}
		seen = append(seen, name)
	}
	return nil
}

// A failure is an error with its HTTP status.
type failure struct {
	status  int
	message string
}

func (f *failure) Error() string { return f.message }

func failf(status int, format string, args ...any) error {
	return &failure{status, fmt.Sprintf(format, args...)}
}

func invalidf(format string, args ...any) error { return failf(http.StatusBadRequest, format, args...) }

func writeError(w http.ResponseWriter, err error) {
	f := &failure{http.StatusInternalServerError, err.Error()}
	errors.As(err, &f)
	writeJSON(w, f.status, map[string]string{"error": f.message})
}

func writeJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // it fails only if the caller has gone
}

// An author is the part of every change that says who makes it. The token is
// shared, so the name is the caller's word.
type author struct {
	Actor  string `json:"actor"`
	Reason string `json:"reason"`
}

func (a author) checkAuthor() error {
	switch {
	case strings.TrimSpace(a.Actor) == "":
		return invalidf("actor: missing; say who makes the change")
	case len(a.Actor) > 256 || strings.ContainsFunc(a.Actor, unicode.IsControl):
		return invalidf("actor: want one line of at most 256 bytes")
	case len(a.Reason) > 1024 || strings.ContainsFunc(a.Reason, unicode.IsControl):
		return invalidf("reason: want one line of at most 1,024 bytes")
	}
	return nil
}

// choose returns the gate with that name, or all of them for none. With a
// limit's name, it keeps those that have the limit.
func (h *Handler) choose(gate, limit string) ([]*admission.Gate, error) {
	chosen := slices.DeleteFunc(slices.Clone(h.config.Gates), func(g *admission.Gate) bool {
		return gate != "" && g.Name() != gate
	})
	if len(chosen) == 0 {
		return nil, failf(http.StatusNotFound, "gate: %.64q: want one of %q", gate, names(h.config.Gates))
	}
	chosen = slices.DeleteFunc(chosen, func(g *admission.Gate) bool {
		_, has := gateset.Limits(g)[limit]
		return limit != "" && !has
	})
	if len(chosen) == 0 {
		return nil, failf(http.StatusNotFound, "limit: %.64q is not in the policy; status lists the limits", limit)
	}
	return chosen, nil
}

func names(gates []*admission.Gate) []string {
	list := make([]string, len(gates))
	for i, g := range gates {
		list[i] = g.Name()
	}
	return list
}
