package admin_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/weir/weir/admission"
)

type history struct {
	Gates map[string]struct{ Offered, Served, Refused []float64 }
}

func (r *rig) history() (h history) {
	r.Helper()
	if err := json.Unmarshal(r.call("history", "", 200).Body.Bytes(), &h); err != nil {
		r.Fatal(err)
	}
	return h
}

func TestTheHistoryIsKeptWhileNobodyLooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		time.Sleep(10*time.Minute + time.Second/2)
		for range 5 {
			ticket, _ := r.web.Admit(admission.Request{Addr: netip.MustParseAddr("192.0.2.1")})
			ticket.Done()
		}
		time.Sleep(2 * time.Second)
		h := r.history().Gates["http"]
		if got := slices.Concat(h.Offered[297:], h.Served[297:], h.Refused[297:]); !slices.Equal(got, []float64{0, 5, 0, 0, 2, 0, 0, 3, 0}) {
			t.Errorf("the last three seconds of offered, served and refused: %v", got)
		}
	})
}

func TestAHandlerThatIsDroppedIsCollected(t *testing.T) {
	handler := weak.Make(newRig(t).handler)
	runtime.GC()
	if handler.Value() != nil {
		t.Error("its timer keeps it")
	}
}

func TestTheStatusSaysWhenAReloadFailedAndWhatIsInForce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		at := func(field string, after time.Duration) string {
			return fmt.Sprintf("%q:%q", field, time.Now().Add(after).Format(time.RFC3339Nano))
		}
		time.Sleep(time.Minute + time.Second/2)
		loaded := at("policy_since", time.Second/2)
		if err := r.web.Update(r.web.Policy()); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		failed := at("reload_error_since", time.Second/2)
		r.reloadErr.Store(new(errors.New("weir.yaml:3: a slip")))
		time.Sleep(time.Hour)
		r.call("status", "", 200, loaded, failed)
	})
}

func TestEveryChangeIsInTheAudit(t *testing.T) {
	r := newRig(t)
	r.call("lists", `{"actor":"ann","reason":"scraper","list":"deny","add":["203.0.113.0/24"]}`, 200)
	r.call("lists", `{"actor":"bob","list":"deny","remove":["203.0.113.0/24"]}`, 200)
	r.call("lists", `{"actor":"eve","list":"deny","remove":["203.0.113.0/24"]}`, 409)
	r.call("shadow", `{"actor":"ann","gate":"udp","on":true}`, 200)
	r.call("reset", `{"actor":"ann","gate":"http","limit":"key","identity":"k-123"}`, 200)
	var audit []struct{ Actor, Reason, Detail string }
	if err := json.Unmarshal(r.call("audit", "", 200).Body.Bytes(), &audit); err != nil {
		t.Fatal(err)
	}
	const want = "[{ann scraper deny list of http, udp: added 203.0.113.0/24} {bob  deny list of http, udp: removed 203.0.113.0/24} " +
		"{ann  turned on the kill switch on udp} {ann  reset http/key}]"
	if got := fmt.Sprint(audit); got != want {
		t.Errorf("the audit is %s", got)
	}
	r.call("status", "", 200, `"changes":4`)
}
