// Command weir guards an HTTP server, checks a policy file, and replays access
// logs against one.
//
// Usage:
//
//	weir proxy (--to URL | --forward-auth) [--listen ADDR] [--policy FILE]
//	weir check [--proxy] [--strict] FILE
//	weir replay --policy FILE [--proxy] [--field ROLE=FIELD]... [--json] [--geo FILE] [LOG...]
//	weir --version
//
// The exit status is 0 on success, 1 for a bad policy or log, and 2 for a bad
// command line.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
)

const usage = `Usage:
  weir proxy (--to URL | --forward-auth) [--listen ADDR] [--policy FILE]
        Guard an HTTP server, as a reverse proxy or by answering the
        sub-requests of one. "weir proxy -h" lists the other flags.
  weir check [--proxy] [--strict] FILE
        Validate a policy, print each route's limits and the worst-case memory,
        and warn of likely mistakes.
  weir replay --policy FILE [--proxy] [--field ROLE=FIELD]... [--json] [--geo FILE] [LOG...]
        Run access logs through the policy's HTTP guard, and report what it
        would have refused. With no LOG, or with -, read standard input.
  weir --version

With --proxy or --forward-auth, check and replay read the policy as the proxy does.
WEIR_TRUSTED_PROXIES, if set, replaces the policy's http.trusted_proxies.
`

// A console is the streams of one run.
type console struct {
	in       io.Reader
	out, err io.Writer
}

// A usageError is a mistake on the command line.
type usageError struct{ error }

func main() { os.Exit(console{os.Stdin, os.Stdout, os.Stderr}.run(os.Args[1:])) }

func (c console) run(args []string) (status int) {
	var err error
	switch {
	case len(args) == 0:
		err = usageError{errors.New("want a command: proxy, check or replay")}
	case args[0] == "check":
		err = c.check(args[1:])
	case args[0] == "replay":
		err = c.replay(args[1:])
	case args[0] == "proxy":
		err = c.proxy(args[1:])
	case slices.Contains([]string{"version", "-version", "--version"}, args[0]):
		fmt.Fprintln(c.out, version())
	case slices.Contains([]string{"help", "-h", "-help", "--help"}, args[0]):
		fmt.Fprint(c.out, usage)
	default:
		err = usageError{fmt.Errorf("%q: want proxy, check or replay", args[0])}
	}
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return 0
	}
	if errors.As(err, new(usageError)) {
		fmt.Fprintf(c.err, "weir: %v\n\n%s", err, usage)
		return 2
	}
	fmt.Fprintln(c.err, err)
	return 1
}

// parse returns the arguments that are not flags. Flags may follow them.
func (c console) parse(fs *flag.FlagSet, args []string) (names []string, err error) {
	fs.SetOutput(io.Discard)
	for {
		if err := fs.Parse(args); errors.Is(err, flag.ErrHelp) {
			fmt.Fprintf(c.out, "%s\nFlags of %s:\n", usage, fs.Name())
			fs.SetOutput(c.out)
			fs.PrintDefaults()
			return nil, err
		} else if err != nil {
			return nil, usageError{err}
		}
		used := len(args) - fs.NArg()
		if fs.NArg() == 0 || used > 0 && args[used-1] == "--" {
			return append(names, fs.Args()...), nil
		}
		names, args = append(names, fs.Arg(0)), fs.Args()[1:]
	}
}
