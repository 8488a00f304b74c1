package main

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"slices"
	"time"
)

// play sends each line of in through the relay, and prints what comes back.
func play(relay string, in io.Reader, out io.Writer) error {
	conn, err := net.Dial("udp", relay)
	if err != nil {
		return err
	}
	defer conn.Close()
	c := client{conn, []byte(rand.Text()[:tokenSize])}
	if err := c.join(); err != nil {
		return fmt.Errorf("joining %s: %w", relay, err)
	}
	printed := make(chan struct{})
	go func() {
		defer close(printed)
		for {
			payload, err := c.await('D')
			if err != nil {
				return
			}
			fmt.Fprintf(out, "%q\n", payload)
		}
	}()
	stop := make(chan struct{})
	go c.keepAlive(stop)
	lines := bufio.NewScanner(in)
	for lines.Scan() {
		c.send('D', lines.Bytes())
	}
	close(stop)
	_ = conn.SetReadDeadline(time.Now().Add(time.Second)) // for the last answers
	<-printed
	c.send('B', nil)
	return lines.Err()
}

type client struct {
	conn  net.Conn
	token []byte
}

func (c client) send(kind byte, body []byte) {
	_, _ = c.conn.Write(slices.Concat([]byte{kind}, c.token, body))
}

// join says hello until it is welcome, since any datagram may be lost.
func (c client) join() (err error) {
	for range 5 {
		c.send('H', nil)
		_ = c.conn.SetReadDeadline(time.Now().Add(time.Second))
		_, err = c.await('W')
		if err == nil {
			return c.conn.SetReadDeadline(time.Time{})
		}
	}
	return err
}

// keepAlive keeps the session of a player who types nothing.
func (c client) keepAlive(stop <-chan struct{}) {
	for {
		select {
		case <-time.After(10 * time.Second):
			c.send('H', nil)
		case <-stop:
			return
		}
	}
}

// await returns the body of the next datagram of a kind, and answers any challenge.
func (c client) await(kind byte) ([]byte, error) {
	buf := make([]byte, maxDatagram)
	for {
		switch n, err := c.conn.Read(buf); {
		case err != nil:
			return nil, err
		case n > 0 && buf[0] == kind:
			return buf[1:n], nil
		case n > 0 && buf[0] == 'C':
			c.send('J', buf[1:n])
		}
	}
}
