// Command operate shows a service as its operator meets it: HTTP, UDP and TCP
// servers guarded by one policy file, which is reloaded when it changes, with
// Prometheus metrics, the operator's page and a brake. It listens on loopback.
//
//	export WEIR_ADMIN_TOKEN=$(openssl rand -hex 32)
//	go run ./examples/operate -policy examples/operate/weir.yaml
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/admission"
	"github.com/weir/weir/config"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/metrics"
	"github.com/weir/weir/tcpguard"
	"github.com/weir/weir/udpguard"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	overrides, err := config.FromEnv()
	if err != nil {
		return err
	}
	overrides.AddFlags(flag.CommandLine)
	policy := flag.String("policy", "weir.yaml", "the policy `file`")
	web := flag.Int("http", 8080, "the HTTP server's `port`")
	echo := flag.Int("echo", 7070, "the `port` of the UDP and TCP echo servers")
	internal := flag.Int("internal", 9090, "the `port` of the metrics and the operator's page")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	s, err := newService(*policy, overrides, slog.Default())
	if err != nil {
		return err
	}
	on, err := listen(*web, *echo, *internal)
	if err != nil {
		return err
	}
	fmt.Printf("http     http://%s/\n", on.web.Addr())
	fmt.Printf("echo     udp %s, tcp %s\n", on.udp.LocalAddr(), on.tcp.Addr())
	fmt.Printf("metrics  http://%s/metrics\n", on.internal.Addr())
	fmt.Printf("admin    http://%s/admin/\n", on.internal.Addr())
	return errors.Join(s.serve(ctx, on), s.state.Close())
}

type service struct {
	web      *httpguard.Guard
	udp      *udpguard.Guard
	tcp      *tcpguard.Guard
	watcher  *config.Watcher
	state    *admission.State
	internal *http.ServeMux
}

func newService(path string, overrides config.Overrides, log *slog.Logger) (*service, error) {
	token, err := admin.TokenFromEnv("WEIR_ADMIN_TOKEN")
	if err != nil {
		return nil, err
	}
	policy, err := overrides.Load(path)
	if err != nil {
		return nil, err
	}
	brake, err := admission.NewBrake(context.Background(), admission.BrakeConfig{Logger: log})
	if err != nil {
		return nil, err
	}
	state, err := admission.OpenState(policy.StateFile)
	if err != nil {
		return nil, err
	}
	networks := new(admin.Networks)
	options := []admission.Option{
		overrides.Option(), admission.WithLogger(log), admission.WithBrake(brake), admission.WithObserver(networks.Observe),
		admission.WithState(state),
	}

	s := &service{state: state, internal: http.NewServeMux()}
	s.web, err = httpguard.New(policy.HTTP, options...)
	if err != nil {
		return nil, err
	}
	s.udp, err = udpguard.New(policy.UDP, options...)
	if err != nil {
		return nil, err
	}
	s.tcp, err = tcpguard.New(policy.TCP, options...)
	if err != nil {
		return nil, err
	}
	s.watcher, err = config.Watch(config.Watched{Path: path, Overrides: overrides, HTTP: s.web, UDP: s.udp, TCP: s.tcp, Logger: log})
	if err != nil {
		return nil, err
	}

	gates := []*admission.Gate{s.web.Gate(), s.udp.Gate(), s.tcp.Gate()}
	operator, err := admin.New(admin.Config{
		Gates: gates, Allow: []string{"127.0.0.1"}, Token: token, Networks: networks, Logger: log,
		Reload: s.watcher.Reload, ReloadErr: s.watcher.Err,
	})
	if err != nil {
		return nil, err
	}
	scrape, err := export(append(gates, operator.Gate()), s.watcher)
	if err != nil {
		return nil, err
	}
	s.internal.Handle("/admin/", operator)
	s.internal.Handle("GET /metrics", scrape)
	return s, nil
}

// export returns the handler that Prometheus scrapes.
func export(gates []*admission.Gate, watcher *config.Watcher) (http.Handler, error) {
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	provider := sdk.NewMeterProvider(sdk.WithReader(reader))
	if _, err := metrics.RegisterReload(provider, watcher.Err); err != nil {
		return nil, err
	}
	if _, err := metrics.Register(provider, gates...); err != nil {
		return nil, err
	}
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), nil
}

type sockets struct {
	web, tcp, internal net.Listener
	udp                net.PacketConn
}

// listen leaves its sockets open on failure, since the program then exits.
func listen(web, echo, internal int) (on sockets, _ error) {
	loopback := func(port int) string { return fmt.Sprint("127.0.0.1:", port) }
	var errs [4]error
	on.web, errs[0] = net.Listen("tcp", loopback(web))
	on.udp, errs[1] = net.ListenPacket("udp", loopback(echo))
	on.tcp, errs[2] = net.Listen("tcp", loopback(echo))
	on.internal, errs[3] = net.Listen("tcp", loopback(internal))
	return on, errors.Join(errs[:]...)
}

// serve runs until ctx ends or a server fails, and then closes everything.
func (s *service) serve(ctx context.Context, on sockets) error {
	defer s.watcher.Close()
	defer on.udp.Close()
	group, ctx := errgroup.WithContext(ctx)
	for ln, handler := range map[net.Listener]http.Handler{on.web: s.web.Wrap(application()), on.internal: s.internal} {
		server := httpguard.Harden(&http.Server{Handler: handler})
		context.AfterFunc(ctx, func() { server.Close() })
		group.Go(func() error {
			if err := server.Serve(ln); !errors.Is(err, http.ErrServerClosed) {
				return err
			}
			return nil
		})
	}
	streams := s.tcp.Wrap(on.tcp)
	context.AfterFunc(ctx, func() { streams.Close() })
	group.Go(func() error { return echoStreams(streams) })
	group.Go(func() error { return s.udp.Serve(ctx, on.udp, echoDatagram) })
	return group.Wait()
}
