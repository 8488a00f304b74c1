package httpguard

import (
	"encoding/json"
	"testing"

	"github.com/weir/weir/admission"
)

func TestEveryReasonHasAStatusAndAStableCode(t *testing.T) {
	statuses := map[string]int{
		"rate_limited": 429, "client_concurrency": 429, "banned": 429, "too_costly": 429,
		"group_concurrency": 503, "table_full": 503, "braked": 503, "session_limit": 503, "unavailable": 503, "overloaded": 503,
		"denied": 403, "denied_country": 403, "sniffed": 403,
		"too_large": 413, "malformed": 400, "timed_out": 408, "unknown_route": 500, "uncharged": 500,
	}
	for reason := admission.Reason(1); reason.String() != "unknown"; reason++ {
		var got struct {
			Code   string
			Status int
		}
		if err := json.Unmarshal(Refusal{Status: statusOf(reason), Reason: reason}.problem(0), &got); err != nil {
			t.Fatal(err)
		}
		if got.Status != statuses[got.Code] {
			t.Errorf("%s has status %d, want %d", got.Code, got.Status, statuses[got.Code])
		}
		delete(statuses, got.Code)
	}
	if len(statuses) > 0 {
		t.Errorf("codes have gone: %v", statuses)
	}
}
