// Package proxy is the weir proxy command: an HTTP guard in front of a server that
// is not written in Go, or beside a proxy that asks it about each request.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/admission"
	"github.com/weir/weir/config"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying/geo"
	"github.com/weir/weir/tcpguard"
)

// Settings are the command's flags. An empty one leaves its feature off.
type Settings struct {
	To          *Target // from [ParseUpstream]; nil with ForwardAuth
	ForwardAuth bool
	Listen      string
	Policy      string

	TLSCert, TLSKey string
	Redis           string
	Geo             string
	Admin           string
	AdminAllow      []string
	AccessLog       string // a path, or - for Stdout
	DrainDelay      time.Duration
	Drain           time.Duration
	IdleTimeout     time.Duration

	Resources Resources // zero for no limits
	Overrides config.Overrides
	Logger    *slog.Logger
	Stdout    io.Writer

	uploadPatience time.Duration // for tests
}

// A Server is a proxy whose sockets are open.
type Server struct {
	settings Settings
	guard    *httpguard.Guard
	tcp      *tcpguard.Guard
	room     *room
	failures *failures
	crowded  atomic.Uint64 // what the room has displaced or refused
	watcher  *config.Watcher
	errorLog *log.Logger
	access   *accessLog  // or nil
	leaving  atomic.Bool // it has been told to stop

	// Of the policy in force.
	peers    atomic.Pointer[peers]
	timeouts atomic.Pointer[timeouts]
	hasTCP   atomic.Bool

	public, operator endpoint
	upgrades         sync.WaitGroup // Shutdown does not wait for WebSockets
	closers          []func()
	lastSave         error // of the state file, once it is closed
}

type endpoint struct {
	server   *http.Server
	listener net.Listener
	tls      bool
}

// Listen checks the settings and the policy, and then opens the sockets.
func Listen(settings Settings) (_ *Server, err error) {
	s := &Server{settings: settings, errorLog: log.New(newSparseLog(settings.Logger), "", 0)}
	s.public.tls = settings.TLSCert != ""
	s.room, s.failures = newRoom(settings.ceiling(), s.newCrowding()), newFailures(s.errorLog)
	s.closers = append(s.closers, s.room.endAll)
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	watched := config.Watched{
		Path: settings.Policy, Overrides: settings.Overrides, Prepare: s.prepare, Files: map[string]func() error{}, Logger: settings.Logger,
	}
	if settings.Policy == "" {
		watched.Literal = &config.File{}
	}
	if settings.AccessLog != "" {
		if err := s.openAccessLog(); err != nil {
			return nil, err
		}
	}
	networks := new(admin.Networks)
	if err := s.newGuards(networks, watched.Files); err != nil {
		return nil, err
	}
	s.public.server, err = s.newPublic(watched.Files)
	if err != nil {
		return nil, err
	}
	watched.HTTP, watched.TCP = s.guard, s.tcp
	s.watcher, err = config.Watch(watched)
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, s.watcher.Close)

	if settings.Admin != "" {
		handler, err := s.newOperator(networks)
		if err != nil {
			return nil, fmt.Errorf("--admin: %w", err)
		}
		s.operator.server = follow(httpguard.Harden(&http.Server{Handler: handler, ErrorLog: s.errorLog}))
		if err := s.open(&s.operator, "--admin", settings.Admin); err != nil {
			return nil, err
		}
		s.operator.listener = roomListener{s.operator.listener, s}
	}
	if err := s.open(&s.public, "--listen", settings.Listen); err != nil {
		return nil, err
	}
	s.public.listener = roomListener{s.tcp.Wrap(s.public.listener), s}
	if settings.To != nil && settings.To.isListener(s.public.listener.Addr().(*net.TCPAddr)) {
		return nil, fmt.Errorf("--to: %s is the proxy's own address; give --listen another port", settings.To)
	}
	return s, nil
}

// newGuards makes guards that have no policy yet. It adds what they read to files.
func (s *Server) newGuards(networks *admin.Networks, files map[string]func() error) (err error) {
	state, err := s.openState()
	if err != nil {
		return err
	}
	s.closers = append(s.closers, func() { s.lastSave = state.Close() })
	options := []admission.Option{admission.WithLogger(s.settings.Logger), admission.WithState(state)}
	if s.settings.Geo != "" {
		db, err := geo.Open(s.settings.Geo)
		if err != nil {
			return fmt.Errorf("--geo: %w", err)
		}
		options, files[s.settings.Geo] = append(options, admission.WithGeo(db)), db.Reload
	}
	if s.settings.Redis != "" {
		store, err := s.openRedis()
		if err != nil {
			return fmt.Errorf("--redis: %w", err)
		}
		options = append(options, admission.WithStore(store))
	}
	empty := admission.Policy{NoDefaults: true}
	s.tcp, err = tcpguard.New(tcpguard.Config{Policy: empty}, options...)
	if err != nil {
		return err
	}

	// The brake is for requests only, so that clients hear of it.
	if s.settings.Admin != "" {
		brake, err := admission.NewBrake(context.Background(), admission.BrakeConfig{Logger: s.settings.Logger})
		if err != nil {
			return err
		}
		options = append(options, admission.WithBrake(brake), admission.WithObserver(networks.Observe))
	}
	s.guard, err = httpguard.New(httpguard.Config{Policy: empty}, append(options, httpguard.OnRefuse(noteRefusal))...)
	return err
}

// newCrowding returns the function that counts and logs what the room has no space for.
func (s *Server) newCrowding() func() {
	often := rate.Sometimes{Interval: time.Minute}
	return func() {
		total := s.crowded.Add(1)
		often.Do(func() {
			s.settings.Logger.Warn("weir: short of descriptors or memory, so whoever holds most loses connections and requests; "+
				"if that is no attacker, raise ulimit -n or GOMEMLIMIT", "total", total)
		})
	}
}

// newPublic returns the server that clients reach. It adds what it reads to files.
func (s *Server) newPublic(files map[string]func() error) (*http.Server, error) {
	var handler http.Handler
	if s.settings.ForwardAuth {
		handler = s.forwardAuth()
	} else {
		upstream := &upstream{server: s, transports: newTransports(s.settings.To, s.room.spare)}
		s.closers = append(s.closers, upstream.transports.close)
		handler = s.front(s.guard.Wrap(upstream))
	}
	base, cancel := context.WithCancel(context.Background())
	s.closers = append(s.closers, cancel)
	server := follow(httpguard.Harden(&http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header["Upgrade"] != nil {
				s.upgrades.Add(1)
				defer s.upgrades.Done()
			}
			handler.ServeHTTP(w, r)
		}),
		BaseContext: func(net.Listener) context.Context { return base },
		Protocols:   new(http.Protocols),
		ErrorLog:    s.errorLog,
		IdleTimeout: s.settings.IdleTimeout,
		HTTP2:       &http.HTTP2Config{MaxReadFrameSize: 16 << 10, MaxReceiveBufferPerConnection: http2Window},
	}))
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	if s.public.tls {
		cert := &certificate{chain: s.settings.TLSCert, key: s.settings.TLSKey}
		if err := cert.reload(); err != nil {
			return nil, err
		}
		// Only the chain is watched. If its key comes second, the watcher tries again.
		files[cert.chain] = cert.reload
		server.TLSConfig = &tls.Config{GetCertificate: cert.get}
	}
	return server, nil
}

func (s *Server) open(e *endpoint, flag, addr string) (err error) {
	e.listener, err = net.Listen("tcp", addr)
	if err != nil {
		return fmt.Errorf("%s: %w; want a free HOST:PORT, such as 127.0.0.1:8081", flag, err)
	}
	s.closers = append(s.closers, func() {
		e.server.Close()
		e.listener.Close()
	})
	return nil
}

// ErrInterrupted is the cause with which Serve's context ends to skip the delay
// before draining: somebody at a terminal has no balancer to wait for.
var ErrInterrupted = errors.New("interrupted")

// Serve serves until ctx ends. Then it fails readiness, serves on for the delay, and
// lets the requests in flight finish for as long as the settings allow. At each signal
// from reload it reads the files again, and reopens the access log.
func (s *Server) Serve(ctx context.Context, reload <-chan os.Signal) (err error) {
	defer func() {
		s.close()
		err = errors.Join(err, s.lastSave)
	}()
	if path := s.guard.Gate().Durability().StateFile; path != "" {
		s.settings.Logger.Info("weir: keeping state", "state_file", path)
	}
	logger, failed := s.settings.Logger, make(chan error, 2)
	role := slog.Bool("forward_auth", true)
	if s.settings.To != nil {
		role = slog.String("to", s.settings.To.String())
	}
	logger.Info("weir: listening", "url", s.public.url(), role, "max_connections", s.room.mostConns, "room_mib", s.room.size>>20)
	go func() { failed <- s.public.serve() }()
	if s.operator.server != nil {
		page := s.operator.url() + "/admin/"
		if !hasAdminToken() {
			page = noPage
		}
		logger.Info("weir: listening for operators", "metrics", s.operator.url()+"/metrics", "page", page)
		go func() { failed <- s.operator.serve() }()
	}
	stop := ctx.Done()
	var delayOver <-chan time.Time
	for {
		select {
		case err := <-failed:
			return err
		case <-reload:
			_ = s.watcher.Reload("SIGHUP") // it logs the result
			if err := s.access.reopen(); err != nil {
				logger.Error("weir: the access log stays in its old file", "error", err)
			}
		case <-stop:
			delay := s.settings.DrainDelay
			if errors.Is(context.Cause(ctx), ErrInterrupted) {
				delay = 0
			}
			s.leaving.Store(true)
			logger.Info("weir: no longer ready", "serving_for", delay)
			stop, delayOver = nil, time.After(delay)
		case <-delayOver:
			logger.Info("weir: draining", "at_most", s.settings.Drain)
			if !s.drain() {
				logger.Warn("weir: closing the requests that are still open; raise --drain to wait longer")
			}
			return nil
		}
	}
}

// drain reports whether every request finished in time.
func (s *Server) drain() bool {
	ctx, cancel := context.WithTimeout(context.Background(), s.settings.Drain)
	defer cancel()
	// Shutdown would drop a connection whose first request is on its way.
	s.public.listener.Close()
	for ctx.Err() == nil && s.room.expectsRequest(time.Second) {
		time.Sleep(5 * time.Millisecond)
	}
	if errors.Is(s.public.server.Shutdown(ctx), context.DeadlineExceeded) {
		return false
	}
	go func() {
		s.upgrades.Wait()
		cancel()
	}()
	<-ctx.Done()
	return errors.Is(ctx.Err(), context.Canceled)
}

func (s *Server) close() {
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
}

func (e endpoint) url() string {
	if e.tls {
		return "https://" + e.listener.Addr().String()
	}
	return "http://" + e.listener.Addr().String()
}

func (e endpoint) serve() error {
	if e.tls {
		return e.server.ServeTLS(e.listener, "", "")
	}
	return e.server.Serve(e.listener)
}

// A sparseLog passes on the first few errors and then one in ten seconds, since
// clients and a dead upstream can cause one for each request.
type sparseLog struct {
	logger *slog.Logger
	often  rate.Sometimes
}

func newSparseLog(logger *slog.Logger) *sparseLog {
	return &sparseLog{logger: logger, often: rate.Sometimes{First: 3, Interval: 10 * time.Second}}
}

func (l *sparseLog) Write(p []byte) (int, error) {
	// Any scanner causes these, and they hold its address.
	if line := strings.TrimSpace(string(p)); !strings.HasPrefix(line, "http: TLS handshake error") {
		l.often.Do(func() { l.logger.Warn("weir: proxy error", "error", line) })
	}
	return len(p), nil
}
