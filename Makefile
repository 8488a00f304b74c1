GOLANGCI_VERSION := 2.12.2
GOLANGCI := $(CURDIR)/.tools/$(GOLANGCI_VERSION)/bin/golangci-lint
INTEROP := internal/interop

ROUNDS ?= 7
FUZZTIME ?= 1m
SOAK ?= 1m
APPS ?= 200

# The property tests in interop are the same on every run. Set another seed to explore.
export RAPID_SEED ?= 1

# Compiles quickly, where the speed of the result does not matter.
QUICK := -N -l -dwarf=false

# The compiler and the linter are faster with more memory.
lint cross race: export GOGC := 400

.PHONY: test test32 race interop lint cross bench calibrate overload overload-real calling proxy-bench proxy-proof redis-faults fuzz soak attacks api install-check

test:
	go test ./...

# The arithmetic, where an int has 32 bits.
test32:
	GOARCH=386 go test -short ./budget ./keying ./admission ./internal/tracker

# Only weir and the standard library are optimised. The tests of the packages left
# out are slow, and have one goroutine or only drive code that others test.
race:
	GORACE=atexit_sleep_ms=0 go test -race -short \
		-gcflags='all=$(QUICK)' -gcflags=std=-dwarf=false -gcflags=./...=-dwarf=false \
		$$(go list ./... | grep -v -e /internal/overload -e /internal/release -e /internal/drawn -e /internal/proof -e /examples/)

interop:
	go -C $(INTEROP) test ./...

lint: $(GOLANGCI)
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "run gofmt on: $$unformatted"; exit 1; }
	go build ./...
	go vet ./...
	$(GOLANGCI) run ./...
	cd $(INTEROP) && go vet ./... && $(GOLANGCI) run ./...

$(GOLANGCI):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_VERSION)

# Everything is built for the least similar system, but for the support for tests
# and the example that links SQLite. The others build what differs between systems.
PER_SYSTEM := ./capacity/run ./config ./udpguard

cross:
	GOOS=windows GOARCH=386 go build -gcflags='all=$(QUICK)' $$(go list ./... | grep -v -e /examples/jobs -e /internal/testkit)
	GOOS=darwin GOARCH=arm64 go build -gcflags='all=$(QUICK)' $(PER_SYSTEM)
	GOOS=linux GOARCH=386 go build $(PER_SYSTEM)

# Rounds, not -count, so that a slow spell of the machine falls on all limiters.
bench:
	cd $(INTEROP) && { \
		for round in $$(seq $(ROUNDS)); do \
			go test -run '^$$' -bench 'Decision|NewKeys' -cpu 2 -benchtime 300ms ./decide; \
			go test -run '^$$' -bench Middleware -cpu 1,2 -benchtime 300ms ./web; \
			go test -run '^$$' -bench Datagram -cpu 2 -benchtime 60000x ./datagram; \
		done; \
		go test -p 1 -run '^$$' -bench 'Flood|Memory' -benchtime 1x ./decide ./datagram; \
	} | go run ./ratios

calibrate:
	cd $(INTEROP) && go test -run '^$$' -bench . -benchtime 1x -timeout 20m ./calibrate | go run ./ratios

overload:
	cd $(INTEROP)/overload && go test -run 'Survey|Table|Plot|Memory' -v -timeout 60m -apps $(APPS) -table -plot $(CURDIR)/docs/overload.svg | grep -v -e '^=== ' -e '--- PASS'
	cd $(INTEROP) && go test -run '^$$' -bench CPUBound -benchtime 1x ./overload
	cd $(INTEROP) && go test -p 1 -run '^$$' -bench 'Yield|IdleAdaptive' -cpu 1,2 ./overload ./web

# Needs nginx, gunicorn and PostgreSQL.
overload-real:
	cd $(INTEROP) && go test -run '^$$' -bench . -benchtime 1x -timeout 20m ./real

calling:
	go -C $(INTEROP)/calling test -compare virtual
	go -C $(INTEROP)/calling test -compare real -parallel 1
	go test -run '^$$' -bench Transport ./httpguard

proxy-bench:
	go test -run '^$$' -bench Throughput -benchtime $(ROUNDS)x ./cmd/weir/internal/proxy
	go test -run '^$$' -bench Goodput -benchtime 1x ./cmd/weir/internal/proxy

# Needs Linux, nginx, Node, gunicorn, wrk and a hard limit of 20,000 descriptors.
proxy-proof:
	go test -run '^$$' -bench . -benchtime 1x -v ./cmd/weir/internal/proof
	go test -run '^$$' -bench Throughput -benchtime $(ROUNDS)x ./cmd/weir/internal/proxy

# Many draws of the faults of which `make test` has one.
redis-faults:
	go test ./budget/redisbudget -run DespiteFaults -fault-seeds 100

fuzz:
	@set -e; for file in $$(grep -rl --include='*_test.go' '^func Fuzz' .); do \
		for target in $$(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\).*/\1/p' $$file); do \
			echo "$$(dirname $$file) $$target"; \
			go -C $$(dirname $$file) test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 50x; \
		done; \
	done

soak:
	go test ./internal/hostile -run TestSoak -v -timeout 15m -soak $(SOAK)

attacks:
	go test -C internal/hostile -run 'TestHonestClients|TestWhatItTakes' -timeout 30m -attacks

api:
	go test ./internal/release -run TestWhatTheReleasedDocsShowStillHolds -record

install-check:
	bash .ci/install-check
