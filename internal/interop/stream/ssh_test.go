package stream

import (
	"crypto/ed25519"
	"errors"
	"net"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
	"github.com/weir/weir/tcpguard"
)

func serveSSH(ln net.Listener, hostKey ssh.Signer) {
	for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
		config := &ssh.ServerConfig{MaxAuthTries: 1}
		config.AddHostKey(hostKey)
		config.PasswordCallback = func(meta ssh.ConnMetadata, password []byte) (*ssh.Permissions, error) {
			if !tcpguard.Identify(conn, keying.ID("user", meta.User())).Admitted() {
				return nil, errors.New("refused")
			}
			if string(password) != "sesame" {
				tcpguard.Fail(conn)
				return nil, errors.New("wrong password")
			}
			tcpguard.Succeed(conn)
			return nil, nil
		}
		go func() {
			defer conn.Close()
			if session, _, _, err := ssh.NewServerConn(conn, config); err == nil {
				_ = session.Wait()
			}
		}()
	}
}

func TestSSHLoginsSpendAFailureBudget(t *testing.T) {
	hostKey, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	must(t, err)
	_, ln := guarded(t, tcpguard.Config{Policy: only(admission.Limit{
		Name: "guesses", By: admission.ByIdentity("user"), Window: budget.PerHour(2), Charge: admission.ChargeFailure,
	})})
	go serveSSH(ln, hostKey)

	// login tries its passwords on one connection, which stays open if it gets in.
	login := func(user string, passwords ...string) bool {
		next := ssh.PasswordCallback(func() (password string, _ error) {
			password, passwords = passwords[0], passwords[1:]
			return password, nil
		})
		client, err := ssh.Dial("tcp", ln.Addr().String(), &ssh.ClientConfig{
			User: user, HostKeyCallback: ssh.FixedHostKey(hostKey.PublicKey()),
			Auth: []ssh.AuthMethod{ssh.RetryableAuthMethod(next, len(passwords))},
		})
		if err == nil {
			t.Cleanup(func() { client.Close() })
		}
		return err == nil
	}
	for range 3 {
		if !login("root", "sesame") {
			t.Fatal("open sessions used up the budget")
		}
	}
	if login("root", "1234", "sesame") {
		t.Error("one token paid for two guesses")
	}
	if !login("root", "sesame") || login("root", "12345") {
		t.Error("the second guess was not judged by its password")
	}
	if login("root", "sesame") || !login("other", "sesame") {
		t.Error("after two failures only that account should be refused")
	}
}
