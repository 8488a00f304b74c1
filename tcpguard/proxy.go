package tcpguard

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"

	"github.com/pires/go-proxyproto"
)

const (
	maxLineV1    = 107
	preambleV2   = 16 // the signature, the command, the family and the length
	maxPayloadV2 = 4096
)

var (
	errShortHeader = errors.New("the PROXY header is incomplete")
	errBadHeader   = errors.New("not a PROXY header")
)

func (r *rules) trusts(peer net.Addr) bool {
	if _, unix := peer.(*net.UnixAddr); unix {
		return r.TrustUnixSocket
	}
	return r.proxies.Contains(ipOf(peer))
}

// readHeader consumes the PROXY header, or closes the connection.
func (c *conn) readHeader() bool {
	defer c.allow(c.rules.ProxyTimeout)()
	for {
		if err := c.fill(); errors.Is(err, io.EOF) && len(c.unread) == 0 {
			c.Close() // a balancer checking that the port is open; nobody was refused
			return false
		} else if err != nil {
			c.drop(blame(err, lateHeader, badHeader))
			return false
		}
		switch header, size, err := parseHeader(c.unread); {
		case err == nil:
			// A header that names no IP client leaves the socket's own addresses:
			// LOCAL, UNKNOWN, UNSPEC, or a Unix socket's.
			if remote, local, ok := header.TCPAddrs(); ok && header.Command.IsProxy() {
				c.remote, c.local = remote, local
			}
			c.unread = c.unread[size:]
			if len(c.unread) == 0 {
				c.unread = nil
			}
			return true
		case !errors.Is(err, errShortHeader):
			c.drop(badHeader)
			return false
		}
	}
}

// parseHeader parses the header at the start of b, and returns its size too.
// It finds the end itself, since go-proxyproto fails on a version 1 header that
// arrives in pieces.
func parseHeader(b []byte) (*proxyproto.Header, int, error) {
	size, err := headerSize(b)
	if err != nil {
		return nil, 0, err
	}
	if header := parseLoose(b[:size]); header != nil {
		return header, size, nil
	}
	header, err := proxyproto.Read(bufio.NewReaderSize(bytes.NewReader(b[:size]), size))
	if err != nil {
		return nil, 0, err
	}
	// Connections from a datagram socket do not exist.
	if header.Command.IsProxy() && !header.TransportProtocol.IsStream() {
		return nil, 0, errBadHeader
	}
	return header, size, nil
}

// parseLoose parses the whole headers that proxies send and go-proxyproto
// refuses, and returns nil for any other.
func parseLoose(b []byte) *proxyproto.Header {
	if bytes.HasPrefix(b, proxyproto.SIGV2) {
		const proxyUnspec = "\x21\x00" // the proxy cannot name its client
		if !bytes.HasPrefix(b[len(proxyproto.SIGV2):], []byte(proxyUnspec)) {
			return nil
		}
		return &proxyproto.Header{Version: 2, Command: proxyproto.LOCAL}
	}
	// nginx names the client's family, and its own address may be of the other.
	line, whole := strings.CutSuffix(string(b), "\r\n")
	fields := strings.Split(line, " ")
	if !whole || len(fields) != 6 || fields[0] != "PROXY" {
		return nil
	}
	endpoint := func(ip, port string) netip.AddrPort {
		if strings.Contains(ip, ":") {
			ip = "[" + ip + "]"
		}
		parsed, _ := netip.ParseAddrPort(ip + ":" + port)
		return parsed
	}
	source, destination := endpoint(fields[2], fields[4]), endpoint(fields[3], fields[5])
	header := &proxyproto.Header{
		Version: 1, Command: proxyproto.PROXY,
		SourceAddr: net.TCPAddrFromAddrPort(source), DestinationAddr: net.TCPAddrFromAddrPort(destination),
	}
	switch from, to := source.Addr(), destination.Addr(); {
	case from.Zone() != "" || to.Zone() != "":
		return nil
	case fields[1] == "TCP4" && from.Is4() && to.Is6():
		header.TransportProtocol = proxyproto.TCPv4
	case fields[1] == "TCP6" && from.Is6() && to.Is4():
		header.TransportProtocol = proxyproto.TCPv6
	default:
		return nil
	}
	return header
}

func headerSize(b []byte) (int, error) {
	opensLike := func(signature []byte) bool { return bytes.HasPrefix(signature, b[:min(len(b), len(signature))]) }
	switch {
	case opensLike(proxyproto.SIGV1):
		if end := bytes.IndexByte(b[:min(len(b), maxLineV1)], '\n'); end >= 0 {
			return end + 1, nil
		}
		if len(b) < maxLineV1 {
			return 0, errShortHeader
		}
	case opensLike(proxyproto.SIGV2):
		if len(b) < preambleV2 {
			return 0, errShortHeader
		}
		if payload := int(binary.BigEndian.Uint16(b[preambleV2-2:])); payload <= maxPayloadV2 {
			if len(b) < preambleV2+payload {
				return 0, errShortHeader
			}
			return preambleV2 + payload, nil
		}
	}
	return 0, errBadHeader
}
