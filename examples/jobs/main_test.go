package main

import (
	"io"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/capacity/queue"
)

func TestTour(t *testing.T) {
	dir := t.TempDir()
	var out strings.Builder
	if err := playTour(t.Context(), dir, &out); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	rest := out.String()
	for _, want := range []string{
		"429 Too Many Requests, Retry-After: 10", "capacity_exhausted",
		"job 1 of acme: SUCCEEDED", "job 5 of globex: SUCCEEDED", "job 2 of acme: SUCCEEDED",
		"job 6 of acme: LIMIT_EXCEEDED", "job 7 of acme: TIMED_OUT",
		"-> 413", "total_bytes", "-> 201", "-> 413", "storage_bytes", "-> 200", "-> 201",
		"-> 503", "job 8 of acme: RUNNING", "job 8 of acme: CANCELLED (cannot wait)", "job 9 of globex: SUCCEEDED",
		"house: runs 3, units 1500, cost 6000", "own: runs 1, units 2500, cost unknown",
		"to acme: job 4 ended as WITHDRAWN", `to platform: spending reached "first cent"`,
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing or out of order:\n%s", want, &out)
		}
	}
	if left, err := os.ReadDir(filepath.Join(dir, "uploads")); err != nil || len(left) != 1 {
		t.Errorf("uploads left: %v, %v; want only the last", left, err)
	}
}

func serve(t *testing.T, dir string, use func(*tour)) {
	s, err := openService(t.Context(), dir, slog.New(slog.DiscardHandler), func(string, string) {})
	if err != nil {
		t.Fatal(err)
	}
	defer s.db.Close()
	server := httptest.NewServer(s.handler)
	defer server.Close()
	use(&tour{ctx: t.Context(), url: server.URL, out: io.Discard})
}

func TestAJobSurvivesARestartAndStaysItsTenants(t *testing.T) {
	dir := t.TempDir()
	serve(t, dir, func(client *tour) { client.submit("acme", `{"turns":1}`) })
	serve(t, dir, func(client *tour) {
		var job queue.Job
		for who, want := range map[string]string{"acme": "200", "globex": "404", "stranger": "401"} {
			if got := client.send(who, "GET", "/jobs/1", "", &job); !strings.HasPrefix(got, want) {
				t.Errorf("%s got %s, want %s", who, got, want)
			}
		}
		if job.State != queue.Queued {
			t.Errorf("got %+v", job)
		}
	})
}

func TestUploadsAreCountedAndABadProjectIsTheClientsFault(t *testing.T) {
	serve(t, t.TempDir(), func(client *tour) {
		upload := func(project, want string) {
			t.Helper()
			if got := client.send("acme", "POST", "/projects/"+project+"/uploads", archiveOf(0), nil); !strings.HasPrefix(got, want) {
				t.Errorf("got %s, want %s", got, want)
			}
		}
		upload("%ff", "400")
		for range storageCeilings[uploadCount].Project {
			upload("site", "201")
		}
		upload("site", "413")
	})
}
