package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/weir/weir/cmd/weir/internal/proxy"
	"github.com/weir/weir/config"
)

func (c console) proxy(args []string) error {
	settings, err := c.proxySettings(args)
	if err != nil {
		return err
	}
	settings.Overrides, err = config.FromEnv()
	if err != nil {
		return err
	}
	settings.Logger = slog.New(slog.NewTextHandler(c.err, nil))

	settings.Stdout, settings.Resources = c.out, proxy.ClaimResources()

	ctx, stop := untilSignalled()
	defer stop()
	signal.Ignore(syscall.SIGPIPE) // or a log's reader that goes away would end the process
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	server, err := proxy.Listen(settings)
	if err != nil {
		return err
	}
	return server.Serve(ctx, hangups)
}

// A reading is the flags with which check and replay read a policy as the proxy does.
type reading struct{ proxy, forwardAuth bool }

func newReading(fs *flag.FlagSet) *reading {
	r := new(reading)
	fs.BoolVar(&r.proxy, "proxy", false, "read the policy as weir proxy --to does")
	fs.BoolVar(&r.forwardAuth, "forward-auth", false, "read the policy as weir proxy --forward-auth does")
	return r
}

// adapter returns nil for the library's reading.
func (r *reading) adapter() func(*config.File) error {
	mode := proxy.Reverse
	if r.forwardAuth {
		mode = proxy.ForwardAuth
	} else if !r.proxy {
		return nil
	}
	return func(f *config.File) error {
		f.StateFile = cmp.Or(f.StateFile, "the proxy's own")
		return proxy.Adapt(f, mode)
	}
}

// untilSignalled returns a context that the first SIGINT or SIGTERM ends. A second one
// ends the process without draining.
func untilSignalled() (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		defer signal.Stop(signals)
		select {
		case <-ctx.Done():
		case got := <-signals:
			if got == os.Interrupt {
				cancel(proxy.ErrInterrupted)
			}
			cancel(nil)
		}
	}()
	return ctx, func() { cancel(nil) }
}

// repeatedFlag returns the name of a flag that args give twice, or "". Package flag
// would keep the last value without a word. The args must be valid for fs.
func repeatedFlag(fs *flag.FlagSet, args []string) (name string) {
	counter, seen := flag.NewFlagSet("", flag.ContinueOnError), map[string]bool{}
	fs.VisitAll(func(f *flag.Flag) {
		define := counter.Func
		if _, isBool := f.Value.(interface{ IsBoolFlag() bool }); isBool {
			define = counter.BoolFunc
		}
		define(f.Name, "", func(string) error {
			if seen[f.Name] {
				name = f.Name
			}
			seen[f.Name] = true
			return nil
		})
	})
	_ = counter.Parse(args)
	return name
}

func (c console) proxySettings(args []string) (s proxy.Settings, err error) {
	fs := flag.NewFlagSet("proxy", flag.ContinueOnError)
	fs.Func("to", "the upstream's `URL`: http://, https:// or h2c://, then HOST:PORT; or unix:PATH or unix+h2c:PATH", func(text string) (err error) {
		s.To, err = proxy.ParseUpstream(text)
		return err
	})
	fs.BoolVar(&s.ForwardAuth, "forward-auth", false, "answer the sub-requests of nginx, Caddy or Traefik, in place of --to")
	fs.StringVar(&s.Listen, "listen", "127.0.0.1:8080", "the `address` to listen on; :8080 is every interface")
	fs.StringVar(&s.Policy, "policy", "", "the policy `file`, reloaded when it changes and on SIGHUP")
	fs.StringVar(&s.TLSCert, "tls-cert", "", "serve TLS with the certificate chain in this PEM `file`")
	fs.StringVar(&s.TLSKey, "tls-key", "", "the PEM `file` of the certificate's key")
	fs.StringVar(&s.Redis, "redis", "", "the redis:// or rediss:// `URL` of a server or a cluster's node, for shared limits; needs WEIR_SECRET, and reads WEIR_REDIS_PASSWORD")
	fs.StringVar(&s.Geo, "geo", "", "the MaxMind database `file` for country rules")
	fs.StringVar(&s.Admin, "admin", "", "serve /healthz, /readyz and /metrics on this `address`, and with WEIR_ADMIN_TOKEN, /admin/")
	allow := fs.String("admin-allow", "127.0.0.0/8,::1", "the addresses and `CIDRs` that may use /metrics and /admin/, between commas")
	fs.StringVar(&s.AccessLog, "access-log", "", "append a line of JSON for each request to this `file`, reopened on SIGHUP; - is standard output")
	fs.DurationVar(&s.DrainDelay, "drain-delay", 5*time.Second, "how long to serve on after SIGTERM, while /readyz fails")
	fs.DurationVar(&s.Drain, "drain", 20*time.Second, "how long requests may take to finish after that")
	fs.DurationVar(&s.IdleTimeout, "idle-timeout", 2*time.Minute, "how long a client's idle connection is kept; make it longer than a balancer's")
	names, err := c.parse(fs, args)
	if err != nil {
		return s, err
	}
	s.AdminAllow = strings.Split(strings.ReplaceAll(*allow, " ", ""), ",")
	switch repeated := repeatedFlag(fs, args); {
	case len(names) > 0:
		err = fmt.Errorf("%.64q: proxy takes only flags, such as --to http://127.0.0.1:3000", names[0])
	case repeated == "to":
		err = errors.New("--to is given twice, but weir is not a balancer; run one proxy for each upstream, or point it at a balancer")
	case repeated != "":
		err = fmt.Errorf("--%s is given twice; keep one", repeated)
	case s.To == nil && !s.ForwardAuth:
		err = errors.New("proxy needs --to URL, such as --to http://127.0.0.1:3000, or --forward-auth")
	case s.To != nil && s.ForwardAuth:
		err = errors.New("--forward-auth takes the place of --to; keep one")
	case s.Listen == "":
		err = errors.New("--listen is empty; want HOST:PORT, such as 127.0.0.1:8080")
	case (s.TLSCert == "") != (s.TLSKey == ""):
		err = errors.New("TLS needs both --tls-cert and --tls-key")
	case s.Drain < 0:
		err = fmt.Errorf("--drain: %v is negative; want a duration, such as 20s", s.Drain)
	case s.DrainDelay < 0:
		err = fmt.Errorf("--drain-delay: %v is negative; want a duration, such as 5s", s.DrainDelay)
	case s.IdleTimeout <= 0:
		err = fmt.Errorf("--idle-timeout: %v: want a positive duration, such as 2m", s.IdleTimeout)
	default:
		return s, nil
	}
	return s, usageError{err}
}
