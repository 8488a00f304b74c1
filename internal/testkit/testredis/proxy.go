package testredis

import (
	"io"
	"net"
	"sync/atomic"
	"time"
)

// A Proxy stands for the network between a client and a server.
type Proxy struct {
	Addr string

	Delay   atomic.Int64 // nanoseconds by which each reply is held up
	Swallow atomic.Int64 // how many of the next replies vanish, with all that follows on their connections
	Cut     atomic.Int64 // how many of them end their connections instead

	// Frozen holds up everything. Afterwards the server gets even the commands whose
	// client has hung up meanwhile.
	Frozen atomic.Bool
}

// A heldWriter writes once its proxy is not frozen.
type heldWriter struct {
	proxy *Proxy
	to    io.Writer
}

func (w heldWriter) Write(b []byte) (int, error) {
	for w.proxy.Frozen.Load() {
		time.Sleep(time.Millisecond)
	}
	return w.to.Write(b)
}

// Proxy starts a proxy to the server.
func (s *Server) Proxy() *Proxy {
	s.tb.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		s.tb.Fatal(err)
	}
	s.tb.Cleanup(func() { ln.Close() })
	p := &Proxy{Addr: ln.Addr().String()}
	go func() {
		for {
			client, err := ln.Accept()
			if err != nil {
				return
			}
			go p.relay(client, s.Addr)
		}
	}()
	return p
}

func (p *Proxy) relay(client net.Conn, addr string) {
	defer client.Close()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(heldWriter{p, server}, client) // either side's end ends the relay
		server.Close()
	}()
	spend := func(n *atomic.Int64) bool { return n.Load() > 0 && n.Add(-1) >= 0 }
	for buf := make([]byte, 64<<10); ; {
		n, err := server.Read(buf)
		if err != nil || spend(&p.Cut) {
			return
		}
		if spend(&p.Swallow) {
			_, _ = io.Copy(io.Discard, server)
			return
		}
		time.Sleep(time.Duration(p.Delay.Load()))
		if _, err := (heldWriter{p, client}).Write(buf[:n]); err != nil {
			return
		}
	}
}
