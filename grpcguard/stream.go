package grpcguard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/internal/plan"
)

// Stream is a [grpc.StreamServerInterceptor]. A stream is one call, and holds its
// slots until its handler returns or calls [Release]. Under an auto limit it costs no
// slot while it is idle, and counts as its method's work while it may yet end.
//
// Once a message has been refused, RecvMsg and SendMsg return the refusal, and the
// stream ends with it whatever the handler returns.
func (g *Guard) Stream(impl any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return g.serve(ss.Context(), info.FullMethod, func(c *call) error {
		if c.route.Release {
			c.Ticket.Release()
		}
		c.Ticket.Stream()
		s := &stream{
			ServerStream: ss, call: c, awaitsRequest: !info.IsClientStream,
			countsMessages: c.Ticket.Meters(engine.Messages), countsBytes: c.Ticket.Meters(plan.Bytes),
			receives: guard.NewUploadWait(c.Ticket), sends: guard.NewAnswerWait(c.Ticket),
		}
		err := handler(impl, s)
		if refused := s.refused.Load(); refused != nil {
			return *refused
		}
		return err
	})
}

// A stream charges the messages of an admitted call. One goroutine may receive
// while another sends.
type stream struct {
	grpc.ServerStream
	call    *call
	refused atomic.Pointer[error]

	receives, sends *guard.ClientWait

	countsMessages, countsBytes bool
	awaitsRequest               bool // the client sends one message, which has yet to be read
}

func (s *stream) Context() context.Context { return s.call }

// RecvMsg charges a message once it has come, so that the end of a stream is free.
func (s *stream) RecvMsg(m any) error {
	if err := s.stopped(); err != nil {
		return err
	}
	if err := s.receive(m); err != nil {
		return err
	}
	if s.countsMessages {
		d := s.call.Ticket.Reserve(engine.Messages, 1)
		s.call.Ticket.Settle(engine.Messages, -1) // final, so that a long stream keeps no list of estimates
		if err := s.check(d); err != nil {
			return err
		}
	}
	return s.pass(m)
}

func (s *stream) receive(m any) error {
	if s.awaitsRequest {
		s.awaitsRequest = false
		return s.call.receiveRequest(s.ServerStream.RecvMsg, m)
	}
	s.receives.Begin()
	err := s.ServerStream.RecvMsg(m)
	if !errors.Is(err, io.EOF) {
		s.receives.End()
		return err
	}
	return cmp.Or(s.check(s.receives.Complete()), err)
}

func (s *stream) SendMsg(m any) error {
	if err := s.stopped(); err != nil {
		return err
	}
	if err := s.pass(m); err != nil {
		return err
	}
	s.sends.Begin()
	err := s.ServerStream.SendMsg(m)
	s.sends.End()
	if err == nil {
		s.call.answered.Store(true)
	}
	return err
}

// stopped returns the error of a stream that a refusal or the brake has ended.
func (s *stream) stopped() error {
	if refused := s.refused.Load(); refused != nil {
		return *refused
	}
	if s.call.braked() {
		return s.check(engine.Decision{Reason: engine.Braked})
	}
	return nil
}

func (s *stream) pass(m any) error {
	if !s.countsBytes {
		return nil
	}
	return s.check(s.call.Ticket.Pass(s.call, s.call.guard.size(m)))
}

func (s *stream) check(d engine.Decision) error {
	if d.Admitted() {
		return nil
	}
	err := s.call.check(d)
	s.refused.Store(&err)
	return err
}

// size returns the length of a message's encoding, before any compression.
func (g *Guard) size(m any) int {
	switch m := m.(type) {
	case nil:
		return 0
	case proto.Message:
		return proto.Size(m)
	case protoadapt.MessageV1:
		return proto.Size(protoadapt.MessageV2Of(m))
	case interface{ Size() int }:
		return m.Size()
	}
	if !g.warnedOfSize.Swap(true) {
		g.Gate().Logger().Warn("weir: a message is no protocol buffer, so its bytes were not charged; give it a method Size() int", "type", fmt.Sprintf("%T", m))
	}
	return 0
}
