package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/httpguard"
)

const (
	workers     = 2
	serviceTime = 40 * time.Millisecond
	capacity    = int(workers * time.Second / serviceTime) // reports a second
	prices      = 50                                       // requests a second
	patience    = time.Second
)

func showOverload() {
	fmt.Printf("A server can make %d reports a second. After a quiet second it is asked for %d.\n", capacity, 10*capacity)
	fmt.Printf("It also answers %d requests a second for prices, from a cache. Clients give up after %v.\n", prices, patience)
	const row = "%-13v %6v   %6v %8v %10v %7v   %6v %8v\n"
	fmt.Printf("\n%23s%-37s%s\n", "", "/reports/ID", "/prices/ID")
	fmt.Printf(row, "", "second", "served", "refused", "timed out", "median", "served", "refused")
	show := func(name string, handler http.Handler) {
		seconds := overload(handler, 5)
		for i := range seconds {
			r, p := &seconds[i].reports, &seconds[i].prices
			fmt.Printf(row, name, i+1, len(r.served), r.refused, r.timedOut, r.median(), len(p.served), p.refused)
			name = ""
		}
	}
	show("without weir", shop())
	show("with weir", httpguard.Adaptive()(shop()))
}

// shop has one endpoint that needs one of a few connections, and one that needs none.
func shop() http.Handler {
	connections := make(chan struct{}, workers)
	mux := http.NewServeMux()
	mux.HandleFunc("/reports/{id}", func(w http.ResponseWriter, r *http.Request) {
		select {
		case connections <- struct{}{}:
			time.Sleep(serviceTime)
			<-connections
			fmt.Fprintln(w, "a report")
		case <-r.Context().Done():
		}
	})
	mux.HandleFunc("/prices/{id}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "9.99") })
	return mux
}

// A second is what became of the requests that were sent in it.
type second struct{ reports, prices tally }

type tally struct {
	mu                sync.Mutex
	served            []time.Duration
	refused, timedOut int
}

func (t *tally) median() string {
	if len(t.served) == 0 {
		return "-"
	}
	return slices.Sorted(slices.Values(t.served))[len(t.served)/2].Round(time.Millisecond).String()
}

// overload asks for half the reports that can be made, and from the second second on
// for ten times as many as can be, whatever comes back.
func overload(handler http.Handler, seconds int) []second {
	server := httptest.NewServer(handler)
	defer server.Close()
	return offer(server.URL, &http.Transport{MaxIdleConnsPerHost: 100}, seconds)
}

func offer(url string, transport http.RoundTripper, seconds int) []second {
	client := &http.Client{Transport: transport, Timeout: patience}
	results := make([]second, seconds)
	var wg sync.WaitGroup
	send := func(t *tally, path string, from time.Time, n int) {
		for i := range n {
			due := from.Add(time.Duration(i) * time.Second / time.Duration(n))
			time.Sleep(time.Until(due))
			wg.Go(func() { t.get(client, fmt.Sprint(url, path, due.UnixMicro()), due) })
		}
	}
	began := time.Now()
	for i := range results {
		from, reports := began.Add(time.Duration(i)*time.Second), 10*capacity
		if i == 0 {
			reports = capacity / 2
		}
		wg.Go(func() { send(&results[i].reports, "/reports/", from, reports) })
		wg.Go(func() { send(&results[i].prices, "/prices/", from, prices) })
	}
	wg.Wait()
	return results
}

func (t *tally) get(client *http.Client, url string, due time.Time) {
	resp, err := client.Get(url)
	if err == nil {
		_, _ = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case err != nil:
		t.timedOut++
	case resp.StatusCode == http.StatusOK:
		t.served = append(t.served, time.Since(due))
	default:
		t.refused++
	}
}
