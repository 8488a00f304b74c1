// Tcpproxy forwards the connections that a TCP guard admits to one backend.
//
//	go run ./examples/tcpproxy -backend 127.0.0.1:5432 -policy examples/tcpproxy/weir.yaml
//
// It listens on loopback unless -listen says otherwise. Without -policy it
// enforces the default limits.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/weir/weir/config"
	"github.com/weir/weir/tcpguard"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:9000", "the `address` to listen on")
	backend := flag.String("backend", "", "the `address` to forward to (required)")
	policy := flag.String("policy", "", "a policy `file`, whose tcp section is enforced")
	sendProxy := flag.Bool("send-proxy", false, "tell the backend who the client is, in a PROXY protocol header")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *listen, *policy, proxy{*backend, *sendProxy})
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "tcpproxy:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, listen, policy string, p proxy) error {
	if p.backend == "" {
		return errors.New("-backend is required; give a host and a port, such as 127.0.0.1:5432")
	}
	if _, _, err := net.SplitHostPort(p.backend); err != nil {
		return fmt.Errorf("-backend: %w", err)
	}
	guard, err := newGuard(policy)
	if err != nil {
		return err
	}
	ln, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	slog.Info("forwarding", "from", ln.Addr(), "to", p.backend)
	p.serve(ctx, guard.Wrap(ln))
	return nil
}

func newGuard(policy string) (*tcpguard.Guard, error) {
	if policy == "" {
		return tcpguard.New(tcpguard.Config{})
	}
	file, err := config.Load(policy)
	if err != nil {
		return nil, err
	}
	return tcpguard.New(file.TCP)
}
