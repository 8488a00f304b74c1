package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestTheEleventhRequestIsRefused(t *testing.T) {
	h := handler()
	for i := 1; i <= 11; i++ {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		if refused := w.Code == http.StatusTooManyRequests; refused != (i == 11) {
			t.Errorf("request %d got %d %s", i, w.Code, w.Body)
		}
	}
}
