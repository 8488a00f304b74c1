package redisbudget

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// checkEviction returns an error if a server says that it evicts keys. One that does
// not answer in time, or does not let weir ask, is not held against the store.
func checkEviction(client redis.UniversalClient, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	verdict := make(chan error, 2)
	check := func(ctx context.Context, server *redis.Client) error {
		if err := evicts(ctx, server); err != nil {
			select {
			case verdict <- fmt.Errorf("the server at %s %w", server.Options().Addr, err):
			default:
			}
		}
		return nil
	}
	done := make(chan struct{})
	go func() { // the client may ignore its context
		defer close(done)
		switch c := client.(type) {
		case *redis.Client:
			_ = check(ctx, c)
		case sharded:
			_ = c.ForEachShard(ctx, check) // fails only if no server can be reached
		default:
			if err := evicts(ctx, c); err != nil {
				verdict <- fmt.Errorf("the server %w", err)
			}
		}
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
	select {
	case err := <-verdict:
		return err
	default:
		return nil
	}
}

// sharded is a cluster's or a ring's client.
type sharded interface {
	ForEachShard(context.Context, func(context.Context, *redis.Client) error) error
}

// evicts asks with INFO, since hosted servers forbid CONFIG. Every key of weir's
// expires, so the volatile policies evict it too.
func evicts(ctx context.Context, server redis.UniversalClient) error {
	info := redis.NewInfoCmd(ctx, "info", "memory")
	_ = server.Process(ctx, info) // a failure leaves the items empty
	most, policy := info.Item("Memory", "maxmemory"), info.Item("Memory", "maxmemory_policy")
	if most == "0" || policy == "" || policy == "noeviction" {
		return nil
	}
	return fmt.Errorf("has maxmemory-policy %.40q, and so forgives debts when it runs short of memory; set that to noeviction, or give weir a server of its own", policy)
}
