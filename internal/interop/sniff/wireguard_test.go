// Package sniff_test shows the built-in sniffers the traffic of real peers.
package sniff_test

import (
	"bytes"
	"crypto/ecdh"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/conn/bindtest"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun/tuntest"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/admission/wasmsniff"
)

// A tap is an in-memory link that also copies what it sends to a channel.
type tap struct {
	conn.Bind
	sent chan<- []byte
}

func (t tap) Send(datagrams [][]byte, to conn.Endpoint) error {
	for _, d := range datagrams {
		select {
		case t.sent <- bytes.Clone(d):
		default:
		}
	}
	return t.Bind.Send(datagrams, to)
}

func privateKey(t *testing.T, seed byte) *ecdh.PrivateKey {
	t.Helper()
	key, err := ecdh.X25519().NewPrivateKey(bytes.Repeat([]byte{seed}, 32))
	if err != nil {
		t.Fatal(err)
	}
	return key
}

func startDevice(t *testing.T, link conn.Bind, own, peer *ecdh.PrivateKey, peerSettings string) *tuntest.ChannelTUN {
	t.Helper()
	tun := tuntest.NewChannelTUN()
	dev := device.NewDevice(tun.TUN(), link, device.NewLogger(device.LogLevelSilent, ""))
	t.Cleanup(dev.Close)
	settings := fmt.Sprintf("private_key=%x\npublic_key=%x\nallowed_ip=192.0.2.0/24\n%s", own.Bytes(), peer.PublicKey().Bytes(), peerSettings)
	if err := dev.IpcSet(settings); err != nil {
		t.Fatal(err)
	}
	if err := dev.Up(); err != nil {
		t.Fatal(err)
	}
	return tun
}

func TestWireGuardRecognisesARealHandshake(t *testing.T) {
	sniffers, err := wasmsniff.New(wasmsniff.Config{Modules: []wasmsniff.Module{wasmsniff.TLS(), wasmsniff.WireGuard()}})
	if err != nil {
		t.Fatal(err)
	}
	defer sniffers.Close()

	// The devices talk over channels. No socket is opened, and the addresses
	// are only data.
	sent := make(chan []byte, 16)
	links := bindtest.NewChannelBinds()
	clientKey, serverKey := privateKey(t, 1), privateKey(t, 2)
	server := startDevice(t, tap{links[1], sent}, serverKey, clientKey, "")
	client := startDevice(t, tap{links[0], sent}, clientKey, serverKey, "endpoint=127.0.0.1:1\n")
	client.Outbound <- tuntest.Ping(netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("192.0.2.1"))
	select {
	case <-server.Inbound:
	case <-time.After(time.Minute):
		t.Fatal("no packet came through the tunnel")
	}

	// A slow machine can make a device repeat itself, so go by type, not order.
	handshake := admission.Hint{Verdict: admission.Recognised, Key: "wireguard"}
	want := map[byte]admission.Hint{
		device.MessageInitiationType: handshake,
		device.MessageResponseType:   handshake,
		device.MessageTransportType:  {},
	}
	seen := make(map[byte]bool)
	for len(sent) > 0 {
		datagram := <-sent
		kind := datagram[0]
		seen[kind] = true
		if hint, err := sniffers.Sniff(datagram); hint != want[kind] || err != nil {
			t.Errorf("message of type %d: got %+v, %v; want %+v", kind, hint, err, want[kind])
		}
	}
	if len(seen) != len(want) {
		t.Errorf("saw messages of types %v, want an initiation, a response and data", seen)
	}
}
