package redisbudget

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// checkEviction returns an error if a server says that it evicts keys. One that does
// not answer in time, or does not let weir ask, is not held against the store.
func checkEviction(client redis.UniversalClient, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	checking, stop := context.WithCancelCause(ctx) // its cause is the first verdict
	go func() {                                    // the client may ignore its context
		defer stop(nil)
		nodes, ok := client.(sharded)
		if !ok {
			stop(evicts(checking, client))
			return
		}
		_ = nodes.ForEachShard(checking, func(ctx context.Context, node *redis.Client) error { // fails only if none is reached
			if err := evicts(ctx, node); err != nil {
				stop(fmt.Errorf("%s: %w", node.Options().Addr, err))
			}
			return nil
		})
	}()
	<-checking.Done()
	if err := context.Cause(checking); errors.Is(err, errEvicts) {
		return err
	}
	return nil
}

var errEvicts = errors.New("the server evicts keys when it is short of memory, which forgives their debts")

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
	return fmt.Errorf("%w; its maxmemory-policy is %.40q, want noeviction", errEvicts, policy)
}
