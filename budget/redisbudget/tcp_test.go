package redisbudget_test

import (
	"net"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget/redisbudget"
	"github.com/weir/weir/internal/testkit/testredis"
	"github.com/weir/weir/tcpguard"
)

// A countingListener reports each socket that is taken from it.
type countingListener struct {
	net.Listener
	taken chan struct{}
}

func (l countingListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err == nil {
		l.taken <- struct{}{}
	}
	return c, err
}

func TestAConnectionThatAwaitsTheServerHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	const dials, limit = 8, 5
	server := testredis.Start(t)
	store, err := redisbudget.New(testredis.Client(t, server.Addr), redisbudget.Config{Secret: secret, Timeout: time.Minute, Lease: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	guard, err := tcpguard.New(tcpguard.Config{Policy: admission.Policy{NoDefaults: true, Limits: []admission.Limit{hourly(limit)}}},
		admission.WithStore(store), admission.WithLogger(discard))
	if err != nil {
		t.Fatal(err)
	}
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	inner, accepted := countingListener{socket, make(chan struct{}, dials)}, make(chan net.Conn, dials)
	ln := guard.Wrap(inner)
	defer ln.Close()
	go func() {
		for c, err := ln.Accept(); err == nil; c, err = ln.Accept() {
			accepted <- c
		}
	}()

	server.Freeze()
	for range dials {
		c, err := net.Dial("tcp", socket.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
	}
	eventually(t, "every socket has been taken", func() bool { return len(inner.taken) == dials })
	if n := guard.Gate().Stats().Store.Errors; len(accepted) > 0 || n > 0 {
		t.Errorf("%d accepted and %d calls failed before the server answered", len(accepted), n)
	}
	server.Thaw()
	eventually(t, "the limit has admitted its count, and refused the rest", func() bool {
		return len(accepted) == limit && guard.Gate().Stats().Limits[0].Refused == dials-limit
	})
	for range limit {
		(<-accepted).Close()
	}
}
