package redisbudget_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
)

// restoreFields writes a dump of hashes to the server.
func (w *world) restoreFields(file string) {
	dump, err := os.ReadFile(file)
	if err != nil {
		w.t.Fatal(err)
	}
	for line := range strings.Lines(string(dump)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		var key string
		var expiry int64
		var field, value []byte
		if _, err := fmt.Sscanf(line, "%s %d %x %x", &key, &expiry, &field, &value); err != nil {
			w.t.Fatal(err)
		}
		for _, command := range [][]any{{"HSET", key, field, value}, {"PEXPIREAT", key, expiry}} {
			w.jobs <- func() { err = w.server.Admin.Do(context.Background(), command...).Err() }
			<-w.done
			if err != nil {
				w.t.Fatal(err)
			}
		}
	}
}

// In the dump, alice spent 60 at the epoch and 1 after 70 minutes.
func TestAStoredSlidingWindowKeepsItsPast(t *testing.T) {
	t.Parallel()
	inWorld(t, func(t *testing.T, w *world) {
		pass(75 * time.Minute)
		w.restoreFields("testdata/v1-windows.txt")
		in := w.instance(shared(admission.Limit{Name: "sliding", Window: budget.PerHour(60), Kind: admission.Sliding}))
		in.admits(14, 60, alice) // three quarters of the 60 still count
		pass(15 * time.Minute)
		in.admits(15, 60, alice)
	})
}

// In the dump, alice spent 7 at the epoch, which is 19:00 in New York.
func TestAStoredCalendarWindowEndsAtItsMidnight(t *testing.T) {
	t.Parallel()
	inWorld(t, func(t *testing.T, w *world) {
		pass(5*time.Hour - time.Minute)
		w.restoreFields("testdata/v1-windows.txt")
		in := w.instance(shared(admission.Limit{
			Name: "calendar", Window: budget.Rate{Count: 10, Per: day}, Kind: admission.Calendar, Timezone: "America/New_York",
		}))
		in.admits(3, 20, alice)
		pass(2 * time.Minute)
		in.admits(10, 20, alice)
	})
}
