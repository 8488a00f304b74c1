package admin

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/gateset"
	"github.com/weir/weir/keying"
)

// A keyQuery names one key of one limit.
type keyQuery struct {
	clientQuery
	Gate     string  `json:"gate"`
	Limit    string  `json:"limit"`
	Identity *string `json:"identity"` // the value of the limit's first; the empty one is a key too
}

type quota struct {
	Size      int     `json:"size"`
	Remaining int     `json:"remaining"`
	Period    float64 `json:"period_seconds"`
	Reset     float64 `json:"reset_seconds"`
}

func quotaOf(q admission.Quota) quota {
	return quota{q.Size, q.Remaining, q.Period.Seconds(), q.Reset.Seconds()}
}

// A key is a keyQuery that has been checked against the policy.
type key struct {
	gate  *admission.Gate
	limit admission.Limit
	addr  netip.Addr
	ids   []keying.Identity
}

func (h *Handler) findKey(q keyQuery) (key, error) {
	if q.Limit == "" {
		return key{}, invalidf("limit: missing; status lists the limits")
	}
	gates, err := h.choose(q.Gate, q.Limit)
	if err != nil {
		return key{}, err
	}
	if len(gates) > 1 {
		return key{}, invalidf("gate: missing, and %q each have a limit %q; name one", names(gates), q.Limit)
	}
	k := key{gate: gates[0], limit: gateset.Limits(gates[0])[q.Limit]}
	l, by := inside(k.gate).Limit(q.Limit), k.limit.By
	if l == nil || k.limit.Rate.Count == 0 && k.limit.Window.Count == 0 {
		return key{}, invalidf("limit %q only caps concurrency, so there is nothing spent to see or to forgive", q.Limit)
	}
	wrongKey := invalidf("limit %q is by %s; give one IP address as address, and no identity", q.Limit, by)
	switch {
	case l.Key.Global():
		wrongKey = invalidf("limit %q is global; give no address and no identity", q.Limit)
	case l.Key.Session:
		wrongKey = invalidf("limit %q is by session; give an IP address and a port as address, and no identity", q.Limit)
	case len(l.Identities) == 1 && l.Key.IPv4 == 0:
		wrongKey = invalidf("limit %q is by %s; give its value as identity, and no address", q.Limit, by)
	case !l.Key.BySource():
		wrongKey = invalidf("limit %q is by %s; give each part of that, in identities and address", q.Limit, by)
	}
	if q.Identity != nil && l.Key.Identity != "" {
		named := map[string]string{l.Identity: *q.Identity}
		maps.Copy(named, q.Identities)
		q.Identities = named
	}
	c, err := h.parseClient(q.clientQuery)
	if err != nil {
		return key{}, err
	}
	visitors, err := c.visit(gates)
	if err != nil {
		return key{}, err
	}
	ids, lacks := visitors[0].ids(), visitors[0].lacks(l)
	if l.Key.Session {
		ids = []keying.Identity{c.session()}
	}
	spareAddress := c.addrs != nil && l.Key.IPv4 == 0
	spareIdentity := l.Key.Identity == "" && (q.Identity != nil || c.anyName != "" || len(c.identities) > 0)
	if len(lacks) > 0 && !l.Key.Global() || spareAddress || spareIdentity {
		return key{}, wrongKey
	}
	k.addr, k.ids = c.addr(), inside(k.gate).OnLastTerms(l, ids)
	return k, nil
}

func (k key) peek() (quota, error) {
	q, err := k.gate.Peek(k.limit.Name, k.addr, k.ids...)
	if err != nil {
		return quota{}, failf(http.StatusServiceUnavailable, "%v", err)
	}
	return quotaOf(q), nil
}

func (h *Handler) peek(_ context.Context, q keyQuery) (quota, error) {
	k, err := h.findKey(q)
	if err != nil {
		return quota{}, err
	}
	return k.peek()
}

type keyReset struct {
	author
	keyQuery
}

type resetResult struct {
	quota
	Forgiven int `json:"forgiven"` // tokens
}

func (h *Handler) reset(ctx context.Context, c keyReset) (resetResult, error) {
	k, err := h.findKey(c.keyQuery)
	if err != nil {
		return resetResult{}, err
	}
	before, _ := k.peek() // if the store is down, the reset says so
	err = k.gate.Reset(k.limit.Name, k.addr, k.ids...)
	detail := fmt.Sprintf("reset %s/%s", k.gate.Name(), k.limit.Name)
	logged := []any{"gates", []string{k.gate.Name()}, "limit", k.limit.Name, "by", string(k.limit.By), "ok", err == nil}
	if k.addr.IsValid() {
		network := blur(netip.PrefixFrom(k.addr, k.addr.BitLen()))
		detail, logged = detail+" for a client in "+network.String(), append(logged, "networks", []netip.Prefix{network})
	}
	if err != nil {
		h.audit(ctx, c.author, "reset", detail+", but not in the shared store", logged...)
		return resetResult{}, failf(http.StatusServiceUnavailable, "only this instance's own count is reset; try again when the shared store is back (%v)", err)
	}
	h.audit(ctx, c.author, "reset", detail, logged...)
	after, err := k.peek()
	return resetResult{after, max(after.Remaining-before.Remaining, 0)}, err
}
