package quota_test

import (
	"bufio"
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/capacity/quota"
	"github.com/weir/weir/internal/testkit/testdb"
)

// childVariable holds a child, as JSON, when the test binary is to be one.
const childVariable = "WEIR_QUOTA_TEST_CHILD"

func TestMain(m *testing.M) {
	if encoded := os.Getenv(childVariable); encoded != "" {
		log.Fatal(storeUntilKilled(encoded))
	}
	testdb.Main(m)
}

var drillCeilings = quota.Ceilings{quota.Storage: {Tenant: 6000}}

// A child is a process that stores and removes items until it is killed. Each of
// its files begins with its item's ID, so the disk alone says what each item holds.
type child struct {
	Database testdb.Database
	Dir      string
	Seed     uint64
}

var errInjected = errors.New("the connection broke")

// faults is a database that loses one COMMIT in eight, or its answer. At one, it
// stops for the process to be killed.
type faults struct {
	dsn   string
	inner driver.Driver
	armed atomic.Bool

	mu     sync.Mutex
	random *rand.Rand
	life   int // moments left, of which there is one before and one after each COMMIT
}

func (f *faults) Driver() driver.Driver { return f.inner }

func (f *faults) Connect(context.Context) (driver.Conn, error) {
	conn, err := f.inner.Open(f.dsn)
	if err != nil {
		return nil, err
	}
	return faultyConn{conn.(contextConn), f}, nil
}

func (f *faults) strike() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.life--
	if f.life == 0 {
		fmt.Println("kill me")
		time.Sleep(time.Minute)
		os.Exit(1) // the parent has gone
	}
	return f.random.IntN(16) == 0
}

type contextConn interface {
	driver.Conn
	driver.ExecerContext
	driver.QueryerContext
}

type faultyConn struct {
	contextConn
	faults *faults
}

func (c faultyConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	exposed := query == "COMMIT" && c.faults.armed.Load()
	if exposed && c.faults.strike() {
		return nil, errInjected
	}
	result, err := c.contextConn.ExecContext(ctx, query, args)
	if exposed && c.faults.strike() {
		return nil, errInjected
	}
	return result, err
}

func storeUntilKilled(encoded string) error {
	var c child
	if err := json.Unmarshal([]byte(encoded), &c); err != nil {
		return err
	}
	plain, err := sql.Open(c.Database.Driver, c.Database.DSN)
	if err != nil {
		return err
	}
	random := rand.New(rand.NewPCG(c.Seed, 0))
	f := &faults{dsn: c.Database.DSN, inner: plain.Driver(), random: random, life: 30 + random.IntN(60)}
	ctx := context.Background()
	l, err := quota.Open(ctx, sql.OpenDB(f), drillCeilings)
	if err != nil {
		return err
	}
	f.armed.Store(true)
	failed := make(chan error)
	for worker := range uint64(2) {
		go func() {
			random := rand.New(rand.NewPCG(c.Seed, 1+worker))
			for {
				if err := c.step(ctx, l, random); !expected(err) {
					failed <- err
				}
			}
		}()
	}
	return <-failed
}

func expected(err error) bool {
	_, full := errors.AsType[*quota.ExceededError](err)
	return err == nil || full || errors.Is(err, errInjected) || errors.Is(err, fs.ErrExist) || errors.Is(err, quota.ErrBusy)
}

// step stores or removes an item. There are few IDs and names, so both repeat.
func (c child) step(ctx context.Context, l *quota.Ledger, random *rand.Rand) error {
	id := fmt.Sprint(random.IntN(6))
	if random.IntN(3) == 0 {
		return l.Remove(ctx, site, c.Dir, id)
	}
	transfer, err := l.Begin(ctx, site, c.Dir, quota.Limits{})
	if err != nil {
		return err
	}
	defer transfer.Close()
	for _, n := range random.Perm(12)[:1+random.IntN(3)] {
		name := fmt.Sprint("name", n, []string{"", "/inner"}[random.IntN(2)])
		if err := transfer.Save(ctx, name, strings.NewReader(strings.Repeat(id, 1+random.IntN(1000)))); err != nil {
			return err
		}
	}
	return l.Commit(ctx, transfer, id, nil)
}

func (c child) liveAndDie(t *testing.T) {
	encoded, err := json.Marshal(c)
	ok(t, err)
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), childVariable+"="+string(encoded))
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	ok(t, err)
	ok(t, cmd.Start())
	_, err = bufio.NewReader(stdout).ReadString('\n')
	err = errors.Join(err, cmd.Process.Kill())
	_ = cmd.Wait() // it reports the kill
	if err != nil {
		t.Fatalf("seed %d: %v; the child said: %s", c.Seed, err, &stderr)
	}
}

// books returns each item's bytes by the disk and by the ledger.
func (c child) books(t *testing.T, l *quota.Ledger) (disk, ledger map[string]int64) {
	disk, ledger = map[string]int64{}, map[string]int64{}
	for name, text := range contents(t, c.Dir) {
		if text != "/" && !strings.HasPrefix(name, ".weir-partial-") {
			disk[text[:1]] += int64(len(text))
		}
	}
	items, err := l.Items(t.Context(), site, "")
	ok(t, err)
	var used int64
	for _, item := range items {
		ledger[item.ID] = item.Amounts[quota.Storage]
		used += ledger[item.ID]
	}
	wantStorage(t, l, acme, used, 6000, 6000-used)
	return disk, ledger
}

func TestTheLedgerAgreesWithTheDiskThroughFailedCommitsAndKills(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		t.Parallel()
		l, c := open(t, d, drillCeilings), child{Database: d, Dir: t.TempDir()}
		mended, stored := 0, 0
		for c.Seed = range 24 {
			c.liveAndDie(t)
			ok(t, l.Delete(t.Context(), site, "none")) // waits for the child's last transaction
			disk, before := c.books(t, l)
			for id, bytes := range disk {
				if before[id] < bytes {
					t.Fatalf("seed %d: after the kill the disk holds %v, and the ledger only %v", c.Seed, disk, before)
				}
			}
			if c.Seed%3 == 0 {
				continue // the next child meets what this one left
			}
			ok(t, quota.Sweep(c.Dir, time.Nanosecond)) // must not spoil the ledger's sweep
			ok(t, l.Sweep(t.Context(), c.Dir, time.Nanosecond))
			disk, ledger := c.books(t, l)
			if !maps.Equal(disk, ledger) {
				t.Fatalf("seed %d: after the sweep the disk holds %v, and the ledger %v", c.Seed, disk, ledger)
			}
			mended, stored = mended+len(before)-len(ledger), stored+len(ledger)
		}
		if mended == 0 || stored == 0 {
			t.Errorf("the sweeps mended %d items and kept %d", mended, stored)
		}
		for id := range 6 {
			ok(t, l.Remove(t.Context(), site, c.Dir, fmt.Sprint(id)))
		}
		wantContents(t, c.Dir, nil)
	})
}
