package udpguard

import (
	"net"
	"testing"
)

func TestTheZeroConfigPassesADatagram(t *testing.T) {
	g, err := New(Config{})
	if err != nil {
		t.Fatal(err)
	}
	pc, _ := net.ListenPacket("udp", "127.0.0.1:0")
	conn, err := g.Wrap(pc)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	conn.WriteTo([]byte("hi"), conn.LocalAddr())
	if n, _, err := conn.ReadFrom(make([]byte, 8)); n != 2 || err != nil {
		t.Fatal(n, err)
	}
}
