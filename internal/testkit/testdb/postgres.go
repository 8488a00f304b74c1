package testdb

import (
	"database/sql"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/testkit/testprog"
)

// server is the test binary's one PostgreSQL server.
var server postgres

type postgres struct {
	managed bool // Main will call stop
	once    sync.Once
	err     error
	dir     string
	cmd     *exec.Cmd
	dsn     string
	admin   *sql.DB
	schemas atomic.Int64
}

// Postgres returns a new schema on the server, which it starts on first use.
// Commits wait for the disk in benchmarks, but not in tests.
func Postgres(tb testing.TB) Database {
	tb.Helper()
	if !server.managed {
		tb.Fatal("add func TestMain(m *testing.M) { testdb.Main(m) }, which stops PostgreSQL")
	}
	initdb := testprog.Find(tb, "initdb")
	server.once.Do(func() { server.err = server.start(initdb, testprog.FreeAddr(tb)) })
	if server.err != nil {
		tb.Fatalf("starting PostgreSQL: %v", server.err)
	}
	schema := fmt.Sprint("test", server.schemas.Add(1))
	if _, err := server.admin.Exec("CREATE SCHEMA " + schema); err != nil {
		tb.Fatal(err)
	}
	dsn := server.dsn + "&search_path=" + schema
	if _, benchmark := tb.(*testing.B); !benchmark {
		dsn += "&synchronous_commit=off"
	}
	return Database{Driver: "pgx", DSN: dsn}
}

func (p *postgres) start(initdb, addr string) (err error) {
	p.dir, err = os.MkdirTemp("", "weir-postgres-")
	if err != nil {
		return err
	}
	initdb, err = filepath.EvalSymlinks(initdb)
	if err != nil {
		return err
	}
	attr, err := processAttributes(p.dir)
	if err != nil {
		return err
	}
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(filepath.Dir(initdb), name), append(args, "-D", "data")...)
		cmd.Dir, cmd.SysProcAttr = p.dir, attr
		return cmd
	}
	if out, err := command("initdb", "-U", "weir", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}

	log, err := os.Create(filepath.Join(p.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	host, port, _ := net.SplitHostPort(addr)
	cmd := command("postgres", "-h", host, "-p", port, "-c", "unix_socket_directories=", "-c", "max_connections=200")
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd = cmd
	p.dsn = "postgres://weir@" + addr + "/postgres?sslmode=disable"
	p.admin, err = sql.Open("pgx", p.dsn)
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		err = p.admin.Ping()
		if err == nil {
			return nil
		}
	}
	text, _ := os.ReadFile(log.Name())
	return fmt.Errorf("%w\n%s", err, text)
}

func (p *postgres) stop() {
	if p.admin != nil {
		p.admin.Close()
	}
	if p.cmd != nil {
		_ = p.cmd.Process.Signal(stopSignal) // it may have failed already
		_ = p.cmd.Wait()
	}
	if p.dir != "" {
		os.RemoveAll(p.dir)
	}
}
