package admission

import (
	"context"
	"slices"
)

// A halt ties a ticket's contexts to the brakes that govern it: the global one
// and, from the moment each is identified, its tenants'. The record's lock
// guards it.
type halt struct {
	brake   *Brake
	tenants []string // "" is the global brake
	cancels []context.CancelCauseFunc
	links   []func()
}

func (rec *record) halter() *halt {
	if rec.halt == nil {
		rec.halt = &halt{brake: rec.route.snapshot.gate.brake, tenants: []string{""}}
	}
	return rec.halt
}

func (h *halt) derive(parent context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(parent)
	h.cancels = append(h.cancels, cancel)
	for _, tenant := range h.tenants {
		h.link(tenant, cancel)
	}
	return ctx
}

func (h *halt) follow(tenant string) {
	if slices.Contains(h.tenants, tenant) {
		return
	}
	h.tenants = append(h.tenants, tenant)
	for _, cancel := range h.cancels {
		h.link(tenant, cancel)
	}
}

func (h *halt) link(tenant string, cancel context.CancelCauseFunc) {
	braked, release := h.brake.Context(context.Background(), tenant)
	stop := context.AfterFunc(braked, func() { cancel(context.Cause(braked)) })
	h.links = append(h.links, func() {
		stop()
		release()
	})
}

func (h *halt) unfollow() {
	for _, unlink := range h.links {
		unlink()
	}
	h.links = nil
}

func (h *halt) end() {
	h.unfollow()
	for _, cancel := range h.cancels {
		cancel(nil)
	}
}
