package httpguard_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/weir/weir/httpguard"
)

// Its subject is a data race, between the handler's goroutine and the guard's.
func TestARefusalMayComeJustAsATimeoutHandlerGivesUp(t *testing.T) {
	answered := make(chan struct{})
	defer close(answered)
	c := policy(t, "limits: [{name: l, by: address, window: 1/h}]")
	slowly := httpguard.OnRefuse(func(http.ResponseWriter, *http.Request, httpguard.Refusal) { <-answered })
	spent := newRig(t, c, slowly).Wrap(http.NotFoundHandler())
	inMemory(t, spent).want(http.StatusNotFound, "GET /")
	g := newRig(t, policy(t, "limits: [{name: l, by: address, window: 9/h}, {name: s, by: address, concurrency: 9}], quota_headers: [x-ratelimit]"))
	inMemory(t, g.Wrap(http.TimeoutHandler(spent, 20*time.Millisecond, ""))).want(http.StatusServiceUnavailable, "GET /")
}

// Echo keeps the writer that a middleware has passed on, and answers a panic through it.
func TestTheAnswerToAPanicIsNotRefusedForItsBytes(t *testing.T) {
	g := newRig(t, policy(t, "limits: [{name: l, by: address, unit: bytes, window: 100000/h}], quota_headers: [x-ratelimit]"))
	var kept http.ResponseWriter
	w := httptest.NewRecorder()
	contains(t, panicOf(func() {
		g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			kept = w
			panic("broken")
		})).ServeHTTP(w, request("GET /"))
	}), "broken")
	http.Error(kept, "sorry", http.StatusInternalServerError)
	equal(t, "the status", w.Code, http.StatusInternalServerError)
	equal(t, "the body", w.Body.String(), "sorry\n")
}
