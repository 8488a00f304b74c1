package httpguard

import (
	"net/http"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/option"
)

type settings struct {
	onRefuse   func(http.ResponseWriter, *http.Request, Refusal)
	overflow   map[string]http.Handler
	isCritical func(*http.Request, string) bool
	endpoint   func(*http.Request) string
}

func guardOption(name string, set func(*settings)) admission.Option {
	return option.For[settings]{Set: set, Misplaced: "httpguard." + name + " is for an HTTP guard; remove it"}
}

// OnRefuse calls f for each refusal, once Retry-After and any quota headers
// are set. If f writes nothing, the usual problem body follows. It runs at the
// rate of a flood, so it must be quick.
func OnRefuse(f func(http.ResponseWriter, *http.Request, Refusal)) admission.Option {
	return guardOption("OnRefuse", func(s *settings) { s.onRefuse = f })
}

// WithOverflow lets h answer the requests of one route that a limit refuses, in
// place of [OnRefuse], the problem body or a cached status. Nothing limits h, so
// it must be cheap. Requests refused by a list, the brake or their size do not
// reach it.
func WithOverflow(route string, h http.Handler) admission.Option {
	return guardOption("WithOverflow", func(s *settings) {
		if s.overflow == nil {
			s.overflow = map[string]http.Handler{}
		}
		s.overflow[route] = h
	})
}

// WithEndpoint names the kind of work that a request is, for [Adaptive] and for
// limits whose concurrency is auto. If name returns "", the guard learns that from the
// method and the path, as it does by default. Use it where one path hides different
// work, such as GraphQL's operations.
//
// A name that several clients use appears in the log and on the operator's page. The
// function runs before any limit, so it must be quick.
func WithEndpoint(name func(*http.Request) string) admission.Option {
	return guardOption("WithEndpoint", func(s *settings) { s.endpoint = name })
}

// WithCriticalCheck makes a request for a critical route critical only if check passes,
// and then it goes before all others. Anybody can call a critical URL, so with no check
// such requests get their reserve, and beyond it compete like the rest. check runs before
// any limit: verify a MAC, look nothing up.
func WithCriticalCheck(check func(r *http.Request, route string) bool) admission.Option {
	return guardOption("WithCriticalCheck", func(s *settings) { s.isCritical = check })
}
