package udpguard

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/internal/request"
	"github.com/weir/weir/keying"
)

// Serve reads pc and calls handle for each admitted datagram, up to
// [Config.Workers] at once. While the backlog is full, datagrams are dropped
// before they are charged. One that waits for a limit holds up neither the
// reading nor a worker. A panic in handle is logged, counts as a failure and
// frees the packet's ticket.
//
// Serve returns nil when ctx ends, or else the error that ended reading. It
// first drops what still waits for a limit, and lets the handlers finish what
// was admitted. It does not close pc.
func (g *Guard) Serve(ctx context.Context, pc net.PacketConn, handle func(*Packet)) error {
	if handle == nil {
		return errors.New("udpguard: the handler is nil")
	}
	conn, err := g.newConn(pc, new(workers))
	if err != nil {
		return err
	}
	defer g.detach(conn)

	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = conn.SetReadDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	defer func() {
		if !stop() {
			<-interrupted
			_ = conn.SetReadDeadline(time.Time{})
		}
	}()

	s := &server{ctx: ctx, conn: conn, handle: handle, panicLog: rate.Sometimes{Interval: 10 * time.Second}}
	defer s.running.Wait()
	reading, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	for err == nil {
		err = s.accept(reading)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// A server is one call of Serve. Each packet has a goroutine, so the limits'
// lines, the backlog and the workers bound their number.
type server struct {
	ctx     context.Context
	conn    *Conn
	handle  func(*Packet)
	packets sync.Pool
	running sync.WaitGroup

	panics   atomic.Uint64
	panicLog rate.Sometimes
}

// accept reads until a datagram is not refused, and sends it on its way. It may
// wait for a limit until ctx ends.
func (s *server) accept(ctx context.Context) error {
	s.conn.reading.Lock()
	defer s.conn.reading.Unlock()
	var pass pass
	d, err := s.conn.next(&intake{size: largestDatagram, ctx: ctx, workers: s.conn.workers}, &pass)
	if err != nil {
		return err
	}
	p := s.newPacket(d)
	s.running.Add(1)
	if pass.undecided {
		kept := *d
		kept.data, kept.oob = p.Data, bytes.Clone(d.oob)
		go s.await(p, &kept, pass)
	} else {
		s.queue(p, &pass)
		go p.run()
	}
	return nil
}

func (s *server) newPacket(d *datagram) *Packet {
	p, _ := s.packets.Get().(*Packet)
	if p == nil {
		p = new(Packet)
		p.run = func() { s.run(p) }
	}
	buffer := append(p.buffer[:0], d.data...)
	*p = Packet{
		Data: buffer[:len(buffer):len(buffer)], Addr: d.peer,
		server: s, run: p.run, local: d.local(), from: d.from, buffer: buffer,
	}
	return p
}

// await sees a datagram through the checks that may wait, and then runs it.
func (s *server) await(p *Packet, d *datagram, pass pass) {
	if !s.conn.guard.finishScreening(d, &pass) {
		s.packets.Put(p)
		s.running.Done()
		return
	}
	s.queue(p, &pass)
	s.run(p)
}

// queue gives an admitted packet a worker, or a place in the backlog.
func (s *server) queue(p *Packet, pass *pass) {
	p.Operation, p.Verified, p.Hint = pass.operation.name, pass.standing == proved, pass.hint
	p.Value, p.ticket, p.untagged = pass.value, pass.ticket, pass.untagged
	if pass.sessionless {
		p.newcomer = newcomer{peer: p.Addr, local: p.local, hint: pass.hint, idle: pass.operation.idle, credit: pass.credit}
	}
	p.place = s.conn.workers.claim(pass.class)
}

func (s *server) run(p *Packet) {
	defer s.running.Done()
	for p.place != nil && p.place.State() != overload.Called {
		<-p.place.Wake
	}
	defer func() {
		if v := recover(); v != nil {
			p.ticket.Report(admission.ServerError)
			s.logPanic(v)
		}
		// The worker goes first, so that whoever gets the ticket's slots finds it free.
		s.conn.workers.release()
		p.ticket.Done()
		s.packets.Put(p)
	}()
	s.handle(p)
	p.ticket.Succeed()
	if p.replied && !p.failed {
		p.ticket.Report(admission.OK) // warns if the operation's identity was never supplied
	}
}

// identify lends out the handler's worker while it waits, or one identity's
// waiters could take them all. A lone worker is kept: its handler may count on
// being the only one.
func (s *server) identify(t admission.Ticket, ids []keying.Identity) engine.Decision {
	lent := false
	defer func() {
		if lent {
			s.conn.workers.reclaim()
		}
	}()
	return request.Ticket(t).IdentifyOrYield(ids, func() {
		lent = s.conn.guard.core.Rules.Load().config.Workers > 1
		if lent {
			s.conn.workers.release()
		}
	})
}

// logPanic gives only the type of a value that could quote a payload.
func (s *server) logPanic(v any) {
	total := s.panics.Add(1)
	s.panicLog.Do(func() {
		what := fmt.Sprintf("%T", v)
		if err, ok := v.(runtime.Error); ok {
			what = err.Error()
		}
		s.conn.guard.Gate().Logger().Error("weir: a packet handler panicked", "panic", what, "total", total, "stack", string(debug.Stack()))
	})
}
