package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/pires/go-proxyproto"
	"golang.org/x/time/rate"

	"github.com/weir/weir/tcpguard"
)

type proxy struct {
	backend   string
	sendProxy bool
}

// serve forwards connections until ctx ends, and then closes them and ln.
func (p proxy) serve(ctx context.Context, ln net.Listener) {
	context.AfterFunc(ctx, func() { ln.Close() })
	var conns sync.WaitGroup
	defer conns.Wait()
	complaints := rate.Sometimes{Interval: 10 * time.Second} // clients must not be able to fill the log
	for {
		client, err := ln.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // never a refusal; most likely the descriptors have run out
			complaints.Do(func() { slog.Warn("cannot accept", "error", err) })
			time.Sleep(100 * time.Millisecond)
			continue
		}
		conns.Go(func() {
			defer client.Close() // frees the client's slots
			defer context.AfterFunc(ctx, func() { client.Close() })()
			if err := p.forward(client); err != nil {
				complaints.Do(func() { slog.Warn("cannot reach the backend", "error", err) })
			}
		})
	}
}

func (p proxy) forward(client net.Conn) error {
	ctx := tcpguard.Context(client) // ends with the client's connection, whoever closes it
	dialer := net.Dialer{Timeout: 5 * time.Second}
	backend, err := dialer.DialContext(ctx, "tcp", p.backend)
	if err != nil {
		return err
	}
	defer backend.Close()
	context.AfterFunc(ctx, func() { backend.Close() })

	if p.sendProxy {
		header := proxyproto.HeaderProxyFromAddrs(2, client.RemoteAddr(), client.LocalAddr())
		if _, err := header.WriteTo(backend); err != nil {
			return err
		}
	}
	// The end of one direction is passed on as a half-close, since a client may
	// finish sending before it reads the answer. An error ends both.
	relay := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		if err != nil || to.(interface{ CloseWrite() error }).CloseWrite() != nil {
			client.Close()
		}
	}
	var upstream sync.WaitGroup
	upstream.Go(func() { relay(backend, client) })
	relay(client, backend)
	upstream.Wait()
	return nil
}
