package redisbudget

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	_ "embed" // for the script
	"encoding/base64"
	"encoding/binary"
	"hash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/keying"
)

// version is part of every key's name. Any change to how keys are named or to
// what they hold needs a new one.
const version = "v1"

//go:embed apply.lua
var source string

var script = redis.NewScript(source)

// backend is the [ledger.Backend] for Redis.
type backend struct {
	client redis.UniversalClient
	prefix string
	lease  time.Duration
	macs   sync.Pool

	cluster *redis.ClusterClient // the client, if it is one
	mapped  atomic.Bool          // it has fetched the map of the slots
}

func newBackend(client redis.UniversalClient, c Config) *backend {
	b := &backend{client: client, prefix: c.Prefix + ":" + version + ":", lease: c.Lease}
	b.cluster, _ = client.(*redis.ClusterClient)
	secret := []byte(c.Secret)
	b.macs.New = func() any { return hmac.New(sha256.New, secret) }
	return b
}

// Name has no hash tag, so keys spread over a cluster. No script takes two.
func (b *backend) Name(limit string, key keying.Key) string {
	mac := b.macs.Get().(hash.Hash)
	defer b.macs.Put(mac)
	hi, lo := key.Bits()
	buf := binary.BigEndian.AppendUint64(make([]byte, 0, 128), hi)
	buf = append(binary.BigEndian.AppendUint64(buf, lo), limit...)
	mac.Reset()
	mac.Write(buf)
	sum := mac.Sum(buf[:0])[:16]
	return b.prefix + string(base64.RawURLEncoding.AppendEncode(sum[len(sum):], sum))
}

func (b *backend) Node(name string) string {
	// Until it has the map, the client would fetch it here and now.
	if b.mapped.Load() {
		if node, err := b.cluster.MasterForKey(context.Background(), name); err == nil {
			return node.Options().Addr
		}
	}
	return ""
}

func (b *backend) Run(ctx context.Context, ops []ledger.Op) []ledger.Reply {
	if b.cluster != nil && !b.mapped.Load() {
		if _, err := b.cluster.MasterForKey(ctx, ops[0].Name); err == nil {
			b.mapped.Store(true)
		}
	}
	cmds := make([]*redis.Cmd, len(ops))
	send := func(eval func(context.Context, redis.Scripter, []string, ...any) *redis.Cmd) {
		pipe := b.client.Pipeline()
		for i := range ops {
			if op := &ops[i]; cmds[i] == nil || lostScript(cmds[i].Err()) {
				holder := binary.LittleEndian.AppendUint64(nil, op.Holder)
				cmds[i] = eval(ctx, pipe, []string{op.Name}, holder, encode(op, b.lease))
			}
		}
		_, _ = pipe.Exec(ctx) // each command has its own error
	}
	send(script.EvalSha)
	send(script.Eval) // sends nothing unless the server has lost the script

	replies := make([]ledger.Reply, len(ops))
	for i, cmd := range cmds {
		if packed, err := cmd.Text(); err != nil {
			replies[i].Err = err
		} else {
			replies[i] = decode(&ops[i], packed)
		}
	}
	return replies
}

func lostScript(err error) bool { return err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") }
