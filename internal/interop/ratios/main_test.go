package main

import (
	"strings"
	"testing"
)

func TestRatiosAreOfMediansWithinOneThreadCount(t *testing.T) {
	results, err := read(strings.NewReader(`goos: linux
BenchmarkA/weir     10   100 ns/op   0 allocs/op
BenchmarkA/weir-2   10   50 ns/op
BenchmarkA/go-peer  10   250 ns/op
BenchmarkA/go-peer-2 10  200 ns/op
BenchmarkA/weir     10   900 ns/op   0 allocs/op
BenchmarkA/weir     10   100 ns/op   0 allocs/op
`))
	var out strings.Builder
	if err != nil || write(&out, results) != nil {
		t.Fatal(err)
	}
	const want = "A, GOMAXPROCS=1 weir 1.00x 100 ns/op 0 allocs/op go-peer 2.50x 250 ns/op A, GOMAXPROCS=2 weir 1.00x 50 ns/op go-peer 4.00x 200 ns/op"
	if got := strings.Join(strings.Fields(out.String()), " "); got != want {
		t.Error(got)
	}
	if _, err := read(strings.NewReader("    --- FAIL: BenchmarkA/weir\n")); err == nil {
		t.Error("a failure went unnoticed")
	}
}
