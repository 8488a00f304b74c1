package main

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/testkit/testload"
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
	var last *second
	synctest.Test(t, func(*testing.T) {
		url, transport := testload.InMemory(httpguard.Adaptive()(shop()))
		last = &offer(url, transport, 4)[3]
		time.Sleep(time.Minute) // for the work of clients that have gone
	})
	if r := &last.reports; len(r.served) == 0 || r.refused == 0 || len(r.served)+r.refused+r.timedOut != 10*capacity {
		t.Errorf("reports: %+v", r)
	}
	if p := &last.prices; len(p.served) == 0 || p.refused > 0 {
		t.Errorf("prices: %+v", p)
	}
}
