package datagram

import (
	"net"
	"testing"
	"time"

	"github.com/pion/stun/v3"
	"github.com/pion/turn/v4"

	"github.com/weir/weir/udpguard"
)

func TestTURNRelaysForAVerifiedClientAndOutlivesRefusals(t *testing.T) {
	const realm, user, password = "weir.test", "user", "password"
	c := udpguard.Config{
		Sessions: &udpguard.Sessions{UnverifiedIdle: patience},
		Operations: []udpguard.Operation{
			{Name: "stun", Match: []udpguard.Pattern{{Offset: 4, Hex: "21 12 a4 42"}}},
			{Name: "channel", Match: []udpguard.Pattern{{Hex: "40", Mask: "c0"}}, From: udpguard.VerifiedPeer},
		},
	}
	c.Deny = []string{"127.0.0.2"}
	observer, awaitRefusals := refusals(t)
	g, conn := guarded(t, "127.0.0.1:0", c, observer)
	server := must(turn.NewServer(turn.ServerConfig{
		Realm: realm,
		AuthHandler: func(name, realm string, _ net.Addr) ([]byte, bool) {
			return turn.GenerateAuthKey(name, realm, password), name == user
		},
		EventHandler: turn.EventHandler{
			OnAllocationCreated: func(client, _ net.Addr, _, _, _ string, _ net.Addr, _ int) {
				if err := g.Verify(client.(*net.UDPAddr).AddrPort()); err != nil {
					t.Error(err)
				}
			},
		},
		PacketConnConfigs: []turn.PacketConnConfig{{
			PacketConn:            conn,
			RelayAddressGenerator: &turn.RelayAddressGeneratorStatic{RelayAddress: net.IPv4(127, 0, 0, 1), Address: "127.0.0.1"},
		}},
	}))
	defer server.Close()

	denied := listen(t, "127.0.0.2:0")
	for range 20 {
		must(denied.WriteTo(stun.MustBuild(stun.TransactionID, stun.BindingRequest).Raw, conn.LocalAddr()))
	}
	awaitRefusals(20)
	silent(t, denied)

	socket, address := listen(t, "127.0.0.1:0"), conn.LocalAddr().String()
	client := must(turn.NewClient(&turn.ClientConfig{
		Conn: socket, STUNServerAddr: address, TURNServerAddr: address, Username: user, Password: password, Realm: realm,
	}))
	defer client.Close()
	check(t, client.Listen())
	relay := must(client.Allocate())
	defer relay.Close()
	if seen := must(client.SendBindingRequest()); seen.String() != socket.LocalAddr().String() {
		t.Errorf("the server sees %s as %s", socket.LocalAddr(), seen)
	}

	// The peer sends far more than the client does, which only a verified client can be sent.
	peer, b := listen(t, "127.0.0.1:0"), make([]byte, 1500)
	check(t, peer.SetReadDeadline(time.Now().Add(patience)))
	check(t, relay.SetReadDeadline(time.Now().Add(patience)))
	for range 20 {
		must(relay.WriteTo([]byte("more"), peer.LocalAddr()))
		_, from, err := peer.ReadFrom(b)
		check(t, err)
		must(peer.WriteTo(b[:1200], from))
		if n, _, err := relay.ReadFrom(b); n != 1200 || err != nil {
			t.Fatalf("relayed %d bytes, %v", n, err)
		}
	}
	if admitted, _ := totals(g); admitted < 20 {
		t.Errorf("the guard saw only %d datagrams", admitted)
	}
}
