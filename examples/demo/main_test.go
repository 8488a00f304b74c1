package main

import (
	"testing"
	"time"

	"github.com/weir/weir/httpguard"
)

func TestTheHonestClientIsServedAndTheFloodIsNot(t *testing.T) {
	start := time.Now()
	results, err := run(time.Second)
	if err != nil {
		t.Fatal(err)
	}
	most := 100 + int(50*time.Since(start).Seconds())
	for _, r := range results {
		if r.client == "honest" && (r.sent == 0 || r.served < r.sent*9/10) || r.client == "flood" && r.served > most {
			t.Errorf("%+v", r)
		}
	}
}

func TestTheOverloadedEndpointStillAnswersAndTheOtherIsSpared(t *testing.T) {
	last := &overload(httpguard.Adaptive()(shop()), 4)[3]
	if r := &last.reports; len(r.served) == 0 || r.refused == 0 || len(r.served)+r.refused+r.timedOut != 10*capacity {
		t.Errorf("reports: %+v", r)
	}
	if p := &last.prices; len(p.served) == 0 || p.refused > 0 {
		t.Errorf("prices: %+v", p)
	}
}
