package redisbudget_test

import (
	"context"
	"encoding"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/testkit/testredis"
)

// A world is a real server whose scripts read a synctest bubble's clock for TIME, so
// that months pass at once and round trips take exactly as long as a test says.
type world struct {
	t      *testing.T
	server *testredis.Server
	skew   time.Duration // by which the server's clock is ahead
	trip   time.Duration // of each call
	jitter time.Duration // the most by which a call sets out later, so that calls overtake
	down   atomic.Bool
	deaf   atomic.Bool // the server applies ops, but its replies are lost

	// The clients and their sockets stay outside the bubble. Its clock stands still
	// while they work, since these channels were made outside too.
	client *redis.Client
	calls  atomic.Int64
	jobs   chan func()
	done   chan struct{}

	firstRelease, secondRelease *redis.Client // these run the released scripts
}

// epoch is a Monday. It is in the future, or the server would expire every key.
var epoch = time.Date(2080, time.January, 1, 0, 0, 0, 0, time.UTC)

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	t.Helper()
	w := &world{server: testredis.Start(t), jobs: make(chan func()), done: make(chan struct{})}
	w.client = w.connect(t, "apply.lua", nil)
	w.firstRelease = w.connect(t, "testdata/v1.lua", asReleased)
	w.secondRelease = w.connect(t, "testdata/v1-windows.lua", slices.Clone)
	go func() {
		for job := range w.jobs {
			job()
			w.done <- struct{}{}
		}
	}()
	defer close(w.jobs)
	synctest.Test(t, func(t *testing.T) {
		w.t = t
		time.Sleep(time.Until(epoch))
		defer w.mend()
		test(t, w)
	})
}

func (w *world) instance(limits ...admission.Limit) *instance {
	return setup{}.on(w.t, w.client, limits...)
}

// pass lets what is in the background reach the server, and then some time go by.
func pass(d time.Duration) {
	synctest.Wait()
	time.Sleep(d)
	synctest.Wait()
}

// A wire is the hook that runs a script in the world's time.
type wire struct {
	*world
	sha   string
	adapt func(op []byte) []byte
}

func (w *world) connect(t *testing.T, file string, adapt func([]byte) []byte) *redis.Client {
	source, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	sha, _ := w.server.Do("SCRIPT", "LOAD", strings.Replace(string(source), "redis.call('TIME')", "{ARGV[3], ARGV[4]}", 1)).Text()
	c := testredis.Client(t, w.server.Addr)
	c.AddHook(wire{w, sha, adapt})
	return c
}

func (wire) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessHook gets only the question about eviction.
func (w wire) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(_ context.Context, cmd redis.Cmder) (err error) {
		w.jobs <- func() { err = w.server.Admin.Process(context.Background(), cmd) }
		<-w.done
		return err
	}
}

func (w wire) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		holders := make([][]byte, len(cmds))
		for i, cmd := range cmds {
			holders[i], _ = cmd.Args()[4].(encoding.BinaryMarshaler).MarshalBinary()
		}
		// It stands for the client's sockets too, which give up at the timeout.
		select {
		case <-time.After(w.trip/2 + time.Duration(w.calls.Add(7)%10)*w.jitter/10):
		case <-ctx.Done():
			for _, cmd := range cmds {
				cmd.SetErr(os.ErrDeadlineExceeded)
			}
			return os.ErrDeadlineExceeded
		}
		for i, cmd := range slices.Backward(cmds) { // nothing may depend on the order within a batch
			w.run(cmd.(*redis.Cmd), holders[i])
		}
		time.Sleep(w.trip / 2)
		return nil
	}
}

func (w wire) run(cmd *redis.Cmd, holder []byte) {
	if w.down.Load() {
		cmd.SetErr(os.ErrDeadlineExceeded)
		return
	}
	args, now := cmd.Args(), time.Now().Add(w.skew)
	op := args[5].([]byte)
	if w.adapt != nil {
		op = w.adapt(op)
	}
	w.jobs <- func() {
		reply, err := w.server.Admin.EvalSha(context.Background(), w.sha, []string{fmt.Sprint(args[3])}, holder, op, now.Unix(), now.Nanosecond()/1000).Text()
		if w.adapt != nil && err == nil {
			reply = reply[:64] // what every release's reply begins with
		}
		cmd.SetVal(reply)
		cmd.SetErr(err)
	}
	<-w.done
	if w.deaf.Load() {
		cmd.SetErr(os.ErrDeadlineExceeded)
	}
}

// asReleased repacks an op as the first release sent it.
func asReleased(op []byte) (old []byte) {
	const fields = 24
	for _, i := range []int{0, 2, 3, 4, 5, 6, 7, 8, 9, 13, 14, 15, 16, 19, 20, 21, 22, 23} {
		old = append(old, op[8*i:8*i+8]...)
	}
	for costs := op[8*fields:]; len(costs) > 0; costs = costs[8:] {
		old = binary.LittleEndian.AppendUint32(old, uint32(math.Float64frombits(binary.LittleEndian.Uint64(costs))))
	}
	return old
}
