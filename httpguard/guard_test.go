package httpguard_test

import (
	"github.com/weir/weir/httpguard"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestLimitRefusesPastItsCount(t *testing.T) {
	h := httpguard.Limit(1, time.Minute)(http.NotFoundHandler())
	for _, want := range []int{404, 429} {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		if w.Code != want {
			t.Fatalf("got %d, want %d", w.Code, want)
		}
	}
}
