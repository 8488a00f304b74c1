package admin

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/weir/weir/admission"
)

// The changes in this file are answered with the new status.

func (h *Handler) reload(ctx context.Context, by author) (*status, error) {
	if h.config.Reload == nil {
		return nil, failf(http.StatusNotImplemented, "this program has no file to reload; one that has sets admin.Config.Reload")
	}
	err := h.config.Reload(by.Actor)
	if err != nil {
		h.audit(ctx, by, "reload", "a reload failed", "ok", false) // the error may quote an address from the policy
		return nil, failf(http.StatusUnprocessableEntity, "%v", err)
	}
	h.audit(ctx, by, "reload", "reloaded", "ok", true)
	return h.status(), nil
}

// A toggle is a change that switches something on or off.
type toggle struct {
	author
	On *bool `json:"on"`
}

func onOrOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

var errNoToggle = invalidf("on: missing; want true or false")

type shadowChange struct {
	toggle
	Gate  string `json:"gate"`
	Limit string `json:"limit"`
}

func (h *Handler) setShadow(ctx context.Context, c shadowChange) (*status, error) {
	if c.On == nil {
		return nil, errNoToggle
	}
	gates, err := h.choose(c.Gate, c.Limit)
	if err != nil {
		return nil, err
	}
	gates = slices.DeleteFunc(gates, func(g *admission.Gate) bool { return g.SetShadow(c.Limit, *c.On) != nil })
	if len(gates) == 0 {
		return nil, failf(http.StatusNotFound, "limit: a reload has just removed %.64q", c.Limit)
	}
	which := "the kill switch"
	if c.Limit != "" {
		which = "the shadow switch of " + c.Limit
	}
	detail := fmt.Sprintf("turned %s %s on %s", onOrOff(*c.On), which, strings.Join(names(gates), ", "))
	h.audit(ctx, c.author, "shadow", detail, "gates", names(gates), "limit", c.Limit, "on", *c.On)
	return h.status(), nil
}

func (h *Handler) setNetworks(ctx context.Context, c toggle) (*status, error) {
	if h.config.Networks == nil {
		return nil, failf(http.StatusNotImplemented, "this program does not observe networks; set admin.Config.Networks")
	}
	if c.On == nil {
		return nil, errNoToggle
	}
	h.config.Networks.Switch(*c.On)
	h.audit(ctx, c.author, "networks", "turned "+onOrOff(*c.On)+" the counting of networks", "on", *c.On)
	return h.status(), nil
}

type brakeChange struct {
	author
	Mode   *admission.BrakeMode `json:"mode"` // a pointer, lest a missing mode release the brake
	Tenant string               `json:"tenant"`
}

type brakeResult struct {
	*status
	Changed bool                  `json:"changed"`
	InForce admission.BrakeChange `json:"in_force,omitzero"` // what now governs the tenant, or everybody
}

func (h *Handler) setBrake(ctx context.Context, c brakeChange) (*brakeResult, error) {
	if h.config.Brake == nil {
		return nil, failf(http.StatusNotImplemented, "this program has no brake; pass admission.WithBrake to its guards")
	}
	if c.Mode == nil {
		return nil, invalidf("mode: missing; want drain, stop-now or released")
	}
	change := admission.BrakeChange{Tenant: c.Tenant, Mode: *c.Mode, Actor: c.Actor, Reason: c.Reason}
	if err := change.Validate(); err != nil {
		return nil, invalidf("%v", err)
	}
	changed := false
	for _, tenant := range h.spellings(c.Tenant) {
		change.Tenant = tenant
		own, err := h.applyBrake(ctx, change)
		if err != nil {
			return nil, failf(http.StatusServiceUnavailable, "%v", err)
		}
		changed = changed || own
	}
	detail := fmt.Sprintf("set the brake for everybody to %v", c.Mode)
	if c.Tenant != "" {
		detail = fmt.Sprintf("set the brake for tenant %s to %v", c.Tenant, c.Mode)
	}
	if !changed {
		detail += ", as it was already"
	}
	h.audit(ctx, c.author, "brake", detail, "mode", c.Mode.String(), "global", c.Tenant == "", "changed", changed)
	return &brakeResult{h.status(), changed, h.config.Brake.State(c.Tenant)}, nil
}

// spellings returns a tenant as each guard reads it, and as it was given, since a program
// may name tenants to the brake itself.
func (h *Handler) spellings(tenant string) []string {
	all := []string{tenant}
	for _, g := range h.config.Gates {
		if read, ok := readerOf(g).Identity("tenant", tenant); ok && read != "" && !slices.Contains(all, read) {
			all = append(all, read)
		}
	}
	return all
}

// applyBrake keeps two kinds of change out of the brake's trail: a release of what
// is not braked, and a repeat of the change in force.
func (h *Handler) applyBrake(ctx context.Context, c admission.BrakeChange) (changed bool, err error) {
	h.braking.Lock()
	defer h.braking.Unlock()
	b := h.config.Brake
	// Another instance may have changed it. If that cannot be known, c is made anyway.
	if b.Sync(ctx) == nil {
		var own admission.BrakeChange
		for _, engaged := range b.Status() {
			if engaged.Tenant == c.Tenant {
				own = engaged
			}
		}
		repeats := own.Actor == c.Actor && own.Reason == c.Reason
		if own.Mode == c.Mode && (repeats || c.Mode == admission.BrakeReleased) {
			return false, nil
		}
	}
	return true, b.Set(ctx, c)
}

type brakeAudit struct {
	Engaged []admission.BrakeChange `json:"engaged"`
	Audit   []admission.BrakeChange `json:"audit"`
}

func (h *Handler) brakeAudit() brakeAudit {
	return brakeAudit{orEmpty(h.config.Brake.Status()), orEmpty(h.config.Brake.Audit())}
}

// orEmpty makes a list encode as [], not as null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
