package tcpguard_test

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/admission/wasmsniff"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
	"github.com/weir/weir/tcpguard"
)

func Example() {
	guard, err := tcpguard.New(tcpguard.Config{}) // the default limits
	if err != nil {
		log.Fatal(err)
	}
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	ln = guard.Wrap(ln) // Accept returns admitted connections only
	defer ln.Close()

	go serve(ln, func(conn net.Conn) { fmt.Fprint(conn, "welcome") })
	fmt.Println(ask(ln, ""))
	// Output: welcome
}

func ExampleConfig_behindAProxy() {
	guard, err := tcpguard.New(tcpguard.Config{TrustedProxies: []string{"127.0.0.1"}})
	if err != nil {
		log.Fatal(err)
	}
	ln := guard.Wrap(loopback())
	defer ln.Close()

	go serve(ln, func(conn net.Conn) { fmt.Fprint(conn, "you are ", conn.RemoteAddr()) })
	fmt.Println(ask(ln, "PROXY TCP4 203.0.113.7 198.51.100.1 50001 443\r\n"))
	// Output: you are 203.0.113.7:50001
}

// A login that allows each account two wrong passwords an hour.
func ExampleFail() {
	guard, err := tcpguard.New(tcpguard.Config{Policy: admission.Policy{Limits: []admission.Limit{
		{Name: "address", By: admission.ByAddress, Rate: budget.PerSecond(20), Concurrency: 64},
		{Name: "sources", By: admission.ByAddress, Window: budget.PerHour(10), Charge: admission.ChargeFailure},
		{Name: "accounts", By: admission.ByIdentity("user"), Window: budget.PerHour(2), Charge: admission.ChargeFailure},
	}}})
	if err != nil {
		log.Fatal(err)
	}
	ln := guard.Wrap(loopback())
	defer ln.Close()

	go serve(ln, func(conn net.Conn) {
		user, password := readLogin(conn)
		if !tcpguard.Identify(conn, keying.ID("user", user)).Admitted() {
			fmt.Fprint(conn, "try again later")
			return
		}
		if !correct(user, password) {
			tcpguard.Fail(conn)
			fmt.Fprint(conn, "wrong password")
			return
		}
		tcpguard.Succeed(conn)
		fmt.Fprint(conn, "welcome")
	})
	for _, password := range []string{"sesame", "1234", "12345", "123456"} {
		fmt.Println(ask(ln, "root "+password+"\n"))
	}
	// Output:
	// welcome
	// wrong password
	// wrong password
	// try again later
}

// A port that serves TLS and a plain protocol.
func ExampleHint() {
	sniffers, err := wasmsniff.New(wasmsniff.Config{Modules: []wasmsniff.Module{wasmsniff.TLS()}})
	if err != nil {
		log.Fatal(err)
	}
	defer sniffers.Close()
	sniffer := admission.SnifferFunc(func(first []byte) (admission.Hint, error) {
		if first[0] != 0x16 { // no TLS handshake, whatever follows
			return admission.Hint{Verdict: admission.Recognised, Key: "plain"}, nil
		}
		return sniffers.Sniff(first)
	})
	guard, err := tcpguard.New(tcpguard.Config{}, admission.WithSniffer(sniffer))
	if err != nil {
		log.Fatal(err)
	}
	ln := guard.Wrap(loopback())
	defer ln.Close()

	go serve(ln, func(conn net.Conn) {
		hint := tcpguard.Hint(conn)
		banner, _ := bufio.NewReader(conn).ReadString('\n') // the sniffed bytes are still there
		fmt.Fprintf(conn, "%s: %q", hint.Key, banner)
	})
	fmt.Println(ask(ln, "SSH-2.0-client\r\n"))
	// Output: plain: "SSH-2.0-client\r\n"
}

func loopback() net.Listener {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	return ln
}

func serve(ln net.Listener, handle func(net.Conn)) {
	for {
		conn, err := ln.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			handle(conn)
		}()
	}
}

func ask(ln net.Listener, question string) string {
	conn, err := net.Dial("tcp", ln.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, question)
	answer, _ := io.ReadAll(conn)
	return string(answer)
}

func readLogin(conn net.Conn) (user, password string) {
	_, _ = fmt.Fscanln(io.LimitReader(conn, 256), &user, &password)
	return user, password
}

func correct(user, password string) bool { return user == "root" && password == "sesame" }
