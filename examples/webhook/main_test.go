package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
)

func TestForgersAndUnfinishedWorkAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const sender, forger = "192.0.2.1:1234", "198.51.100.1:1234"
		secret, finish := []byte("secret"), make(chan struct{})
		h, err := handler(secret, func([]byte) { <-finish })
		if err != nil {
			t.Fatal(err)
		}
		deliver := func(times int, from string, key []byte, want int) {
			t.Helper()
			for i := range times {
				w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/hook", strings.NewReader("event"))
				r.RemoteAddr = from
				r.Header.Set("X-Hub-Signature-256", sign(key, []byte("event")))
				if h.ServeHTTP(w, r); w.Code != want {
					t.Errorf("delivery %d from %s: status %d, want %d", i, from, w.Code, want)
					return
				}
			}
		}
		deliver(500, forger, nil, 401)
		deliver(1, forger, nil, 429)

		deliver(64, sender, secret, 202)
		deliver(1, sender, secret, 429)
		close(finish)
		synctest.Wait()
		deliver(1, sender, secret, 202)
	})
}
