package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
	"github.com/weir/weir/udpguard"
)

func application() http.Handler {
	mux := http.NewServeMux()
	for _, pattern := range []string{"GET /{$}", "GET /export", "GET /healthz"} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	}
	mux.HandleFunc("GET /work", work)
	return mux
}

// work takes a second, unless the brake stops it.
func work(w http.ResponseWriter, r *http.Request) {
	// A real program takes the tenant from a credential.
	if !httpguard.Identify(w, r, keying.ID("tenant", r.URL.Query().Get("tenant"))) {
		return
	}
	select {
	case <-time.After(time.Second):
		fmt.Fprintln(w, "done")
	case <-r.Context().Done():
		http.Error(w, "stopped", http.StatusServiceUnavailable)
	}
}

func echoDatagram(p *udpguard.Packet) {
	_ = p.Reply(p.Data) // a lost reply is the peer's to retry
}

func echoStreams(ln net.Listener) error {
	for {
		conn, err := ln.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, conn) // any error ends this connection alone
		}()
	}
}
