package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/budget/redisbudget"
)

// openRedis never quotes the URL in its errors, in case it holds a password.
func (s *Server) openRedis() (*redisbudget.Store, error) {
	u, err := url.Parse(s.settings.Redis)
	if err != nil {
		return nil, errors.New("want a URL, such as redis://127.0.0.1:6379/0")
	}
	if _, given := u.User.Password(); given {
		return nil, errors.New("the URL has a password, which every user of this machine can see; put it in WEIR_REDIS_PASSWORD")
	}
	password, err := secret("WEIR_REDIS_PASSWORD")
	if err != nil {
		return nil, err
	}
	hashKey, err := secret("WEIR_SECRET")
	if err != nil {
		return nil, err
	}
	if len(hashKey) < 16 {
		return nil, errors.New("WEIR_SECRET must hold 16 bytes or more, the same on every instance; make one with: openssl rand -hex 32")
	}
	client, err := s.redisClient(u, password)
	if err != nil {
		return nil, fmt.Errorf("%w; want a URL, such as redis://127.0.0.1:6379/0", err)
	}
	s.closers = append(s.closers, func() { client.Close() })
	store, err := redisbudget.New(client, redisbudget.Config{Secret: hashKey, Logger: s.settings.Logger})
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, func() { store.Close() })
	return store, nil
}

// redisClient returns the kind of client that the server at u needs. A single
// server's client would take a cluster's redirections for an outage.
func (s *Server) redisClient(u *url.URL, password string) (redis.UniversalClient, error) {
	if u.Query().Has("addr") { // further nodes
		options, err := redis.ParseClusterURL(u.String())
		if err != nil {
			return nil, err
		}
		options.Password = password
		return redis.NewClusterClient(options), nil
	}
	one, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, err
	}
	one.Password = password
	node := redis.NewClient(one)
	if one.DB != 0 || one.Network != "tcp" { // a cluster has neither
		return node, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	unanswered := node.ClusterSlots(ctx).Err()
	if isNoCluster(unanswered) {
		return node, nil
	}
	s.closers = append(s.closers, func() { node.Close() })
	many := &redis.ClusterOptions{
		Addrs: []string{one.Addr}, Username: one.Username, Password: password, TLSConfig: one.TLSConfig, Protocol: one.Protocol,
		ClientName: one.ClientName, DialTimeout: one.DialTimeout, ReadTimeout: one.ReadTimeout, WriteTimeout: one.WriteTimeout, PoolSize: one.PoolSize,
	}
	if unanswered != nil {
		// The proxy starts during an outage, and learns later what it has been given.
		many.ClusterSlots = func(ctx context.Context) ([]redis.ClusterSlot, error) {
			slots, err := node.ClusterSlots(ctx).Result()
			if isNoCluster(err) {
				return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: one.Addr}}}}, nil
			}
			return slots, err
		}
	}
	return redis.NewClusterClient(many), nil
}

// isNoCluster reports whether err is a single server's answer to CLUSTER SLOTS.
func isNoCluster(err error) bool {
	return redis.HasErrorPrefix(err, "This instance has cluster support disabled") ||
		redis.HasErrorPrefix(err, "unknown command") || redis.HasErrorPrefix(err, "NOPERM")
}
