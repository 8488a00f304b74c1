package grpcpolicy

import (
	"cmp"
	"slices"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/guard"
)

// A Preset is a ready-made [Route], lacking only its patterns.
type Preset string

// Authentication is the only preset.
const Authentication Preset = "authentication"

// clientErrors are the codes that stand for a 4xx, but for CANCELLED.
var clientErrors = []Code{3, 5, 6, permissionDenied, 8, 9, 10, 11, unauthenticated}

// applyPreset changes nothing the second time, so a resolved Config resolves to itself.
func (rt *Route) applyPreset(at string, sectionCodes []Code, faults *fault.List) {
	switch rt.Preset {
	case "":
	case Authentication:
		rt.Name = cmp.Or(rt.Name, string(rt.Preset))
		rt.Limits = guard.WithPreset(rt.Name, rt.Limits, []admission.Limit{guard.AuthenticationLimit(rt.Name)})
		if rt.FailureCodes == nil {
			rt.FailureCodes = slices.Compact(slices.Sorted(slices.Values(slices.Concat(clientErrors, sectionCodes))))
		}
	default:
		faults.Addf(at+"preset", "%.64q: want authentication, the only preset for gRPC", rt.Preset)
	}
}
