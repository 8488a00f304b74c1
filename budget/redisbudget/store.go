// Package redisbudget keeps budgets in Redis or Valkey, so that a limit with
// "scope: shared" holds across all the instances of a service.
//
// Make a [Store] from a go-redis client, for a single server, Sentinel or
// Cluster, and hand it to each guard with admission.WithStore. Every other
// limit stays in the process, and is judged first.
//
// The server's clock decides, every key expires, and no address or credential
// is stored. Quiet keys and small limits are exact. A busy key takes up to 1/32
// of its limit ahead, for half a second, and so seldom waits for the server.
// docs/redis.md states the bounds, and what happens in an outage.
//
// # Between instances
//
// When one shared limit refuses, the earlier ones get their tokens back a round trip
// later, unless the instance crashes. Other instances see a Settle within half a second,
// and a Refund or a Reset within [Config.Recheck]. An instance that is cut off for a whole
// [Config.Lease] loses its slots until it is back.
//
// # After an outage
//
// A probe tries the server every 250 ms, and each node of a cluster is judged apart.
// Finding a frozen master's successor can take the client's ReadTimeout.
//
// What was admitted meanwhile is then charged. Windows that have ended are not, and a
// sliding one counts from the server's return. A bucket that refills within an hour is at
// most emptied, unless it has a unit or counts failures.
package redisbudget

import (
	"cmp"
	"log/slog"
	"reflect"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/ledger"
)

// Config sets up a [Store]. Only Secret is required.
type Config struct {
	// Secret is what keys are hashed with: at least 16 bytes, random, and the
	// same on every instance. Changing it starts every budget afresh.
	Secret string

	// Prefix starts the name of every key; by default "weir". Services that
	// share a server but not their budgets need a prefix or a secret each.
	Prefix string

	// Timeout bounds one round trip to the server, whatever the client's own
	// timeouts and retries; by default 100 ms. Making a connection may take ten
	// times as long. A hook of the client's that blocks, or a timeout that the client
	// relaxes for a server's maintenance, can hold up one request for longer.
	Timeout time.Duration

	// Lease is how long the concurrency slots of a crashed instance stay
	// taken; by default 10 s. A live one renews its slots three times a lease.
	// It must be at least four times the Timeout.
	Lease time.Duration

	// Recheck is when a refusal with a longer retry time is put to the server
	// again, and so how long a Reset on another instance can go unnoticed; by
	// default a minute.
	Recheck time.Duration

	// MaxKeys bounds the keys that this instance caches grants, refusals and
	// slots for, and keeps an outage's charges for, at about 750 bytes each; by
	// default 65,536.
	MaxKeys int

	// Logger gets one line when an outage starts and one when it ends; by
	// default [slog.Default].
	Logger *slog.Logger
}

const minSecret = 16

func (c Config) resolve() (Config, error) {
	var faults fault.List
	if len(c.Secret) < minSecret {
		faults.Addf("Secret", "has %d bytes; want at least %d random ones, the same on every instance", len(c.Secret), minSecret)
	}
	c.Prefix = cmp.Or(c.Prefix, "weir")
	if len(c.Prefix) > 64 || strings.ContainsAny(c.Prefix, "{}") {
		faults.Addf("Prefix", "%.70q: want at most 64 bytes and no braces, which would put every key on one node", c.Prefix)
	}
	span := func(setting string, d *time.Duration, usual time.Duration) {
		*d = cmp.Or(*d, usual)
		if *d < time.Millisecond || *d > 24*time.Hour {
			faults.Addf(setting, "%v is out of range; want 1ms to 24h, or 0 for %v", *d, usual)
		}
	}
	span("Timeout", &c.Timeout, 100*time.Millisecond)
	span("Lease", &c.Lease, 10*time.Second)
	span("Recheck", &c.Recheck, time.Minute)
	if c.Lease > 0 && c.Lease/4 < c.Timeout {
		faults.Addf("Lease", "%v could lapse while a renewal is on its way; want at least four times the Timeout of %v", c.Lease, c.Timeout)
	}
	c.MaxKeys = cmp.Or(c.MaxKeys, 1<<16)
	if c.MaxKeys < 0 {
		faults.Addf("MaxKeys", "%d is negative; want 1 or more, or 0 for 65536", c.MaxKeys)
	}
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c, faults.Err()
}

// A Store is one instance's connection to the shared budgets. It is safe for
// concurrent use, by any number of guards.
type Store struct {
	handle
}

type handle = ledger.Handle

// New returns a store that uses client. It refuses a server that says it evicts
// keys. It waits up to ten Timeouts for that answer and then does without, so a
// service can start during an outage.
func New(client redis.UniversalClient, c Config) (*Store, error) {
	c, err := c.resolve()
	faults := fault.Split(err)
	if v := reflect.ValueOf(client); client == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		faults.Addf("client", "is nil; pass a go-redis client, such as redis.NewClient's")
	}
	if len(faults) > 0 {
		return nil, faults.Err()
	}
	if err := checkEviction(client, 10*c.Timeout); err != nil {
		return nil, err
	}
	b := newBackend(client, c)
	l := ledger.New(b, ledger.Config{
		Timeout: c.Timeout, Lease: c.Lease, Recheck: c.Recheck, MaxKeys: c.MaxKeys, Logger: c.Logger, RunInTime: b.runInTime(),
	})
	return &Store{l.Handle()}, nil
}

// Close sends what the server has not yet been told, hands back the instance's
// grants and slots, and stops all background work. It takes at most twice the
// Timeout. Call it after the last request and before closing the client, which
// it leaves open. Shared limits then behave as in an outage.
func (s *Store) Close() { ledger.Of(s).Close() }
