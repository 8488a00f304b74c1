package udpguard

import (
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/guard"
)

func TestTheKernelDropsJunkAndFollowsUpdate(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		t.Run(address, func(t *testing.T) {
			only := func(op string) Config {
				return Config{MinDatagram: 5, MaxDatagram: 8, Operations: []Operation{{Name: op, Match: text(op)}}}
			}
			g, client := must(New(only("hello"))), listen(t, "udp", address)
			conn := must(g.Wrap(listen(t, "udp", address)))
			defer conn.Close()
			round := func(op string, kernel, guard uint64) {
				t.Helper()
				send(t, client, conn.LocalAddr(), "", "hell", "hello....", "world....", "hellp", op, op+"...")
				expect(t, conn, op, op+"...")
				equal(t, "dropped by the kernel", g.Gate().Stats().KernelDrops, kernel)
				equal(t, "dropped by the guard", refused(g, admission.TooLarge)+refused(g, admission.Malformed)+refused(g, admission.UnknownRoute), guard)
			}
			round("hello", 5, 0)
			next := only("world")
			check(t, g.Update(next))
			round("world", 10, 0)
			next.NoSocketFilter = true
			check(t, g.Update(next))
			round("world", 10, 5)
			conn.Close()
			equal(t, "kernel drops after Close", g.Gate().Stats().KernelDrops, 10)
		})
	}
}

func TestTooManyPatternsLeaveASizeFilter(t *testing.T) {
	c := Config{MaxDatagram: 64}
	for i := range 200 {
		c.Operations = append(c.Operations, Operation{Name: fmt.Sprint("op", i), Match: text(fmt.Sprintf("%064d", i))})
	}
	g := must(New(c))
	conn, last := must(g.Wrap(loopback(t))), fmt.Sprintf("%064d", 199)
	defer conn.Close()
	send(t, loopback(t), conn.LocalAddr(), last+".", "junk", last)
	expect(t, conn, last)
	equal(t, "dropped by the kernel", g.Gate().Stats().KernelDrops, 1)
}

// FuzzFilter checks the parsing of patterns, and that the kernel's program drops
// exactly what the guard would.
func FuzzFilter(f *testing.F) {
	f.Add(0, "50 49 4e 47 21", "", "ab", 0, []byte("PING!"))
	f.Add(2, "c0", "c0", "..", 3, []byte("..\xc5"))
	f.Add(9, "01", "", "short", 0, []byte("short"))
	f.Add(1, strings.Repeat("61", 63), "", "", 0, []byte(strings.Repeat("a", 64)))
	f.Add(-1, "0", "zz", "", 0, []byte{})
	f.Fuzz(func(t *testing.T, offset int, digits, mask, other string, least int, data []byte) {
		second := Operation{Name: "b", MaxDatagram: 20}
		if other != "" {
			second.Match = text(other)
		}
		var faults fault.List
		r, _ := compile(Config{MaxDatagram: 80, Operations: []Operation{
			{Name: "a", Match: []Pattern{{Offset: offset, Hex: digits, Mask: mask}}, MinDatagram: least}, second,
		}}, &faults)
		if len(faults) > 0 {
			return
		}
		want := r.operations[0].match[0].want
		equal(t, "the pattern's bytes", hex.EncodeToString(want), strings.ToLower(strings.ReplaceAll(digits, " ", "")))
		vm := must(bpf.NewVM(slices.Concat(sizeFilter(0, 80), operationFilter(r.operations))))
		for _, data := range [][]byte{data, slices.Concat(make([]byte, offset), want, data)} {
			_, reason := new(Guard).classify(r, &datagram{data: data}, len(data))
			kept := must(vm.Run(append(make([]byte, udpHeader), data...)))
			equal(t, fmt.Sprintf("the filter keeps %q", data), kept != 0, reason == 0)
		}
	})
}

func TestTheReceiveBufferIsRaisedAndACapIsReported(t *testing.T) {
	limit, err := os.ReadFile("/proc/sys/net/core/rmem_max")
	if err != nil {
		t.Skip(err)
	}
	most := must(strconv.Atoi(strings.TrimSpace(string(limit))))
	if most >= 1<<29 {
		t.Skip("this kernel caps no size that a Config can ask for")
	}
	var log logBuffer
	g, pc := must(New(Config{ReceiveBuffer: budget.None}, log.option())), loopback(t)
	check(t, pc.SetReadBuffer(8192))
	conn := must(g.Wrap(pc))
	defer conn.Close()
	for _, step := range [][2]int{{budget.None, 8192}, {65536, 65536}, {16384, 65536}, {most + 4096, most}} {
		equal(t, "a warning so far", strings.Contains(log.String(), "capped"), false)
		check(t, g.Update(Config{ReceiveBuffer: step[0]}))
		size, _ := receiveBuffer(conn.raw)
		equal(t, "buffer", size, step[1])
	}
	equal(t, "a warning", strings.Contains(log.String(), fmt.Sprint("got=", most)), true)
}

func TestAWildcardSocketRepliesFromTheAddressThatWasAsked(t *testing.T) {
	for _, tc := range []struct{ network, client, asked string }{
		{"udp4", "127.0.0.1:0", "127.0.0.7"}, {"udp", "127.0.0.1:0", "127.0.0.7"}, {"udp", "[::1]:0", "::1"},
	} {
		t.Run(tc.network+" "+tc.asked, func(t *testing.T) {
			client := listen(t, "udp", tc.client)
			ask := func(server net.PacketConn) *net.UDPAddr {
				to := net.UDPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(tc.asked), guard.AddrPort(server.LocalAddr()).Port()))
				send(t, client, to, "question")
				return to
			}
			answeredFrom := func(want *net.UDPAddr) {
				t.Helper()
				_, from := receive(t, client)
				equal(t, "the answer's source", from.String(), want.String())
			}

			g := must(New(Config{}))
			conn := must(g.Wrap(listen(t, tc.network, ":0")))
			defer conn.Close()
			asked := ask(conn)
			_, from := receive(t, conn)
			equal(t, "sender", from.String(), client.LocalAddr().String())
			must(conn.WriteTo([]byte("answer"), from))
			answeredFrom(asked)

			check(t, g.Update(Config{Sessions: &Sessions{UnverifiedIdle: patience}}))
			ask(conn)
			_, from = receive(t, conn)
			must(conn.WriteToUDPAddrPort([]byte("answer"), guard.AddrPort(from)))
			answeredFrom(asked)

			check(t, g.Update(Config{}))
			pc := listen(t, tc.network, ":0")
			askForDestinations(must(pc.SyscallConn())) // or the question could arrive before Serve has
			serve(t, g, pc, func(p *Packet) { _ = p.Reply(p.Data) })
			answeredFrom(ask(pc))
		})
	}
}

func TestControlMessagesStayWithTheirDatagram(t *testing.T) {
	conn, client := must(must(New(Config{MinDatagram: 2, NoSocketFilter: true})).Wrap(loopback(t))), loopback(t)
	defer conn.Close()
	check(t, control(must(conn.SyscallConn()), func(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_RECVTOS, 1) }))
	for i, data := range []string{"x", "04", "x", "12", "16", "20"} {
		check(t, ipv4.NewConn(client).SetTOS(4*i))
		send(t, client, conn.LocalAddr(), data)
	}
	class := func(oob []byte) string {
		return fmt.Sprintf("%02d", must(unix.ParseSocketControlMessage(oob))[0].Data[0])
	}
	ms := []ipv4.Message{{Buffers: [][]byte{make([]byte, 2)}, OOB: make([]byte, 64)}, {Buffers: [][]byte{make([]byte, 2)}, OOB: make([]byte, 64)}}
	equal(t, "batch", must(conn.ReadBatch(ms, 0)), 2)
	for _, m := range ms {
		equal(t, "traffic class", class(m.OOB[:m.NN]), string(m.Buffers[0]))
	}

	b, oob := make([]byte, 2), make([]byte, 64)
	_, oobn, _, _, err := conn.ReadMsgUDP(b, oob)
	check(t, err)
	equal(t, "traffic class", class(oob[:oobn]), "16")
	_, oobn, flags, _, err := conn.ReadMsgUDP(b, oob[:8])
	check(t, err)
	equal(t, "length and flags with too little room", [2]int{oobn, flags}, [2]int{0, unix.MSG_CTRUNC})
}

func TestDatagramsAreNotCoalesced(t *testing.T) {
	set := func(pc *net.UDPConn, option, value int) {
		if err := control(must(pc.SyscallConn()), func(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_UDP, option, value) }); err != nil {
			t.Skipf("this kernel has no segmentation offload: %v", err)
		}
	}
	pc, client := loopback(t), loopback(t)
	set(pc, unix.UDP_GRO, 1)
	set(client, unix.UDP_SEGMENT, 3)
	conn := must(must(New(Config{})).Wrap(pc))
	defer conn.Close()
	send(t, client, conn.LocalAddr(), "onetwo")
	expect(t, conn, "one", "two")
}
