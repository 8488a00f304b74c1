package redisbudget

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	_ "embed" // for the script
	"encoding/base64"
	"encoding/binary"
	"hash"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/keying"
)

// version is part of every key's name. What the released scripts in testdata stored
// under it must still open.
const version = "v1"

//go:embed apply.lua
var source string

var script = redis.NewScript(source)

// backend is the [ledger.Backend] for Redis.
type backend struct {
	client         redis.UniversalClient
	prefix         string
	lease, timeout time.Duration
	macs           sync.Pool
	skew           atomic.Int64 // seconds by which the server's clock is ahead, if it has complained

	cluster *cluster // if the client is for one
}

func newBackend(client redis.UniversalClient, c Config) *backend {
	b := &backend{client: client, prefix: c.Prefix + ":" + version + ":", lease: c.Lease, timeout: c.Timeout}
	if c, ok := client.(*redis.ClusterClient); ok {
		b.cluster = &cluster{client: c}
	}
	secret := []byte(c.Secret)
	b.macs.New = func() any { return hmac.New(sha256.New, secret) }
	return b
}

// Name returns PREFIX:v1:HASH, which is part of the stored format. It has no hash tag, so
// keys spread over a cluster. No script takes two.
//
// HASH is the first 16 bytes of an HMAC-SHA256 under the secret, in unpadded URL-safe
// base64. The HMAC's input is, in order:
//
//  1. The client's 16-byte key. That is a masked address in IPv6 form, zeros for a global
//     limit, or the start of an identity's SHA-256 with 0xff for its first byte.
//  2. "UNIT:" for a limit with a unit, and then "session/" for one by session.
//  3. Five values between spaces: the limit's name, its identity's name, its IPv4 and IPv6
//     prefix lengths, and the gate's name. A length is -1 for none, and 0 unless the limit
//     counts by address or network.
//
// The caller gives the last two as limit.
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
	if b.cluster == nil {
		return ""
	}
	return b.cluster.master(name)
}

func (b *backend) Run(ctx context.Context, ops []ledger.Op, wrote func()) (replies []ledger.Reply) {
	if b.cluster == nil {
		return b.send(ctx, b.client, ops, wrote)
	}
	b.cluster.fetchMap(ctx, ops[0].Name)
	b.cluster.run(ops[0].Name, func(client redis.Cmdable) bool {
		replies = b.send(ctx, client, ops, wrote)
		return !slices.ContainsFunc(replies, func(r ledger.Reply) bool { return r.Err != nil })
	})
	return replies
}

// runInTime returns nil unless the client can be given a timeout for one call.
func (b *backend) runInTime() ledger.RunFunc {
	client, ok := b.client.(*redis.Client)
	if !ok {
		return nil
	}
	timeout := b.timeout
	if own := client.Options().ReadTimeout; own > 0 {
		timeout = min(timeout, own)
	}
	return func(ctx context.Context, ops []ledger.Op, wrote func()) []ledger.Reply {
		return b.send(ctx, client.WithTimeout(timeout), ops, wrote) // copied anew, for hooks that were added since
	}
}

func (b *backend) Probe(ctx context.Context, op ledger.Op) bool {
	write := func(client redis.Cmdable) bool {
		var written time.Time
		reply := b.send(ctx, client, []ledger.Op{op}, func() { written = time.Now() })[0]
		return reply.Err == nil && time.Since(written) <= b.timeout
	}
	if b.cluster == nil {
		return write(b.client)
	}
	b.cluster.fetchMap(ctx, op.Name)
	return b.cluster.probe(ctx, op.Name, write)
}

func (b *backend) send(ctx context.Context, client redis.Cmdable, ops []ledger.Op, wrote func()) []ledger.Reply {
	cmds := make([]*redis.Cmd, len(ops))
	send := func(eval func(context.Context, redis.Scripter, []string, ...any) *redis.Cmd, due func(*redis.Cmd) bool) {
		var pipe redis.Pipeliner
		for i := range ops {
			if op := &ops[i]; due(cmds[i]) {
				if pipe == nil {
					pipe = client.Pipeline()
				}
				now := time.Unix(time.Now().Unix()+b.skew.Load(), 0)
				cmds[i] = eval(ctx, pipe, []string{op.Name}, &holder{op.Holder, wrote}, encode(op, b.lease, now))
			}
		}
		if pipe != nil {
			_, _ = pipe.Exec(ctx) // each command has its own error
		}
	}
	send(script.EvalSha, func(*redis.Cmd) bool { return true })
	send(script.Eval, lostScript)
	send(script.Eval, b.learnClock)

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

// A holder is the script's first argument. The client marshals it only once it has
// a connection ready, which is how the ledger learns that a round trip has begun.
type holder struct {
	id    uint64
	wrote func()
}

func (h *holder) MarshalBinary() ([]byte, error) {
	h.wrote()
	return binary.LittleEndian.AppendUint64(nil, h.id), nil
}

func lostScript(cmd *redis.Cmd) bool {
	return cmd.Err() != nil && redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT")
}

// learnClock reports whether the script was given the calendar of another day than
// the server's, and notes the time that it names.
func (b *backend) learnClock(cmd *redis.Cmd) bool {
	if cmd.Err() == nil {
		return false
	}
	text, ok := strings.CutPrefix(cmd.Err().Error(), "WEIRCLOCK ")
	seconds, err := strconv.ParseUint(text, 10, 33)
	if !ok || err != nil {
		return false
	}
	b.skew.Store(int64(seconds) - time.Now().Unix())
	return true
}
