package main

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/capacity/queue"
	"github.com/weir/weir/capacity/usage"
)

// A tour is a client that prints what the service answers. After its first
// error it does nothing more.
type tour struct {
	ctx context.Context
	url string
	out io.Writer
	err error

	mu    sync.Mutex
	inbox []string
}

func playTour(ctx context.Context, dir string, out io.Writer) error {
	ctx, stop := context.WithTimeout(ctx, 2*time.Minute)
	defer stop()
	t := &tour{ctx: ctx, out: out}
	s, err := openService(ctx, dir, slog.New(slog.DiscardHandler), func(recipient, message string) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.inbox = append(t.inbox, "to "+recipient+": "+message)
	})
	if err != nil {
		return err
	}
	defer s.db.Close()
	server := httptest.NewServer(s.handler)
	defer server.Close()
	t.url = server.URL

	jobs := t.fillQueue()
	worked := make(chan error)
	go func() { worked <- s.work(ctx) }()
	t.showOrder(jobs)
	t.breachBudgets()
	t.fillStorage()
	t.brake()
	t.showUsage()
	stop()
	return errors.Join(t.err, <-worked)
}

func (t *tour) fillQueue() (jobs []queue.Job) {
	t.say("With the worker not yet running, acme fills its share of the queue, and globex comes last.")
	for range queueCeilings.TenantQueued {
		jobs = append(jobs, t.submit("acme", `{"turns":1}`))
	}
	t.submit("acme", `{"turns":1}`)
	t.call("acme", "DELETE", fmt.Sprint("/jobs/", jobs[3].ID), "", nil)
	return append(jobs[:3], t.submit("globex", `{"turns":1}`))
}

func (t *tour) showOrder(jobs []queue.Job) {
	t.say("The worker has one slot. Globex does not wait for acme's backlog.")
	for i, job := range jobs {
		jobs[i] = t.await(job, queue.State.Final)
	}
	slices.SortFunc(jobs, func(a, b queue.Job) int { return a.Started.Compare(b.Started) })
	for _, job := range jobs {
		t.showJob(job)
	}
}

func (t *tour) breachBudgets() {
	t.say("A run may take five turns, and a second for each step.")
	t.showJob(t.await(t.submit("acme", `{"turns":9,"own_key":true}`), queue.State.Final))
	t.showJob(t.await(t.submit("acme", `{"hang":true}`), queue.State.Final))
}

func (t *tour) fillStorage() {
	t.say("An archive may expand to 1 MiB, and a tenant may store as much. These hold 8 MiB, then 700 KiB each.")
	const uploads = "/projects/site/uploads"
	var first upload
	t.call("acme", "POST", uploads, archiveOf(8<<20), nil)
	t.call("acme", "POST", uploads, archiveOf(700<<10), &first)
	t.call("acme", "POST", uploads, archiveOf(700<<10), nil)
	t.call("acme", "DELETE", uploads+"/"+first.ID, "", nil)
	t.call("acme", "POST", uploads, archiveOf(700<<10), nil)
}

func (t *tour) brake() {
	t.say("The operator drains the platform, stops what still runs, and resumes.")
	running := func(s queue.State) bool { return s != queue.Queued }
	watcher := t.await(t.submit("acme", `{"watch":true}`), running)
	waiting := t.submit("globex", `{"turns":1}`)
	t.call("operator", "PUT", "/brake", `{"mode":"drain","reason":"upgrade"}`, nil)
	t.submit("globex", `{"turns":1}`)
	t.showJob(t.await(watcher, running))
	t.call("operator", "PUT", "/brake", `{"mode":"stop-now","reason":"cannot wait"}`, nil)
	t.showJob(t.await(watcher, queue.State.Final))
	t.call("operator", "PUT", "/brake", `{"mode":"released","reason":"upgraded"}`, nil)
	t.showJob(t.await(waiting, queue.State.Final))
}

func (t *tour) showUsage() {
	t.say("Usage is summed by connection. What a tenant's own key cost is unknown, not zero.")
	var totals []usage.Total
	t.call("acme", "GET", "/usage", "", &totals)
	for _, total := range totals {
		fmt.Fprintf(t.out, "    %s: runs %d, units %d, cost %v\n", total.Labels.Connection, total.Runs, total.Units, total.Cost)
	}

	t.say("Every ending was announced, and so was the platform's spending.")
	const expected = 9 + 1
	var inbox []string
	for len(inbox) < expected && t.pause() {
		t.mu.Lock()
		inbox = slices.Compact(slices.Sorted(slices.Values(t.inbox))) // a notification may come twice
		t.mu.Unlock()
	}
	fmt.Fprintf(t.out, "    %s\n", strings.Join(inbox, "\n    "))
}

func (t *tour) say(text string) { fmt.Fprintf(t.out, "\n%s\n", text) }

func (t *tour) showJob(job queue.Job) {
	detail := cmp.Or(job.Reason, job.Error)
	if detail != "" {
		detail = " (" + detail + ")"
	}
	fmt.Fprintf(t.out, "    job %d of %s: %s%s\n", job.ID, job.Tenant, job.State, detail)
}

func (t *tour) submit(tenant, script string) (job queue.Job) {
	t.call(tenant, "POST", "/projects/site/jobs", script, &job)
	return job
}

// await polls a job until its state is as wanted.
func (t *tour) await(job queue.Job, wanted func(queue.State) bool) queue.Job {
	for t.pause() {
		t.send(job.Tenant, "GET", fmt.Sprint("/jobs/", job.ID), "", &job)
		if wanted(job.State) {
			break
		}
	}
	return job
}

// pause keeps polling within the guard's limits, and reports whether to go on.
func (t *tour) pause() bool {
	time.Sleep(25 * time.Millisecond)
	t.err = cmp.Or(t.err, t.ctx.Err())
	return t.err == nil
}

// call sends a request and prints it with its outcome.
func (t *tour) call(who, method, path, body string, into any) {
	outcome := t.send(who, method, path, body, into)
	if json.Valid([]byte(body)) {
		path += " " + body
	}
	fmt.Fprintf(t.out, "  %s: %s %s -> %s\n", who, method, path, outcome)
}

// send decodes a successful answer into into, and describes any answer.
func (t *tour) send(who, method, path, body string, into any) (outcome string) {
	req, err := http.NewRequestWithContext(t.ctx, method, t.url+path, strings.NewReader(body))
	t.err = cmp.Or(t.err, err)
	if t.err != nil {
		return "not sent"
	}
	req.Header.Set("Authorization", "Bearer "+who+"-demo")
	resp, err := http.DefaultClient.Do(req)
	t.err = err
	if err != nil {
		return "no answer"
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	t.err = err
	if resp.StatusCode < 300 {
		if into != nil {
			t.err = json.Unmarshal(answer, into)
		}
		return resp.Status
	}
	outcome = resp.Status
	if wait := resp.Header.Get("Retry-After"); wait != "" {
		outcome += ", Retry-After: " + wait
	}
	return outcome + "\n    " + strings.TrimSpace(string(answer))
}

// archiveOf returns a small tar.gz that expands to size bytes.
func archiveOf(size int) string {
	var buf bytes.Buffer
	zipped := gzip.NewWriter(&buf)
	files := tar.NewWriter(zipped)
	err := files.WriteHeader(&tar.Header{Name: "zeros", Mode: 0o600, Size: int64(size)})
	_, writeErr := files.Write(make([]byte, size))
	if err := errors.Join(err, writeErr, files.Close(), zipped.Close()); err != nil {
		panic(err) // writing to memory does not fail
	}
	return buf.String()
}
