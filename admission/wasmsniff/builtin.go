package wasmsniff

import _ "embed" // for the built-in modules

//go:generate go test -run ^TestWasmMatchesItsSource$ -update

var (
	//go:embed tls.wasm
	tlsWasm string
	//go:embed wireguard.wasm
	wireGuardWasm string
)

// TLS returns the module "tls", which recognises a TLS ClientHello, also one
// that spans records. The hint's Key is "tls", and its Host is the server
// name, if the client sent one.
//
// A malformed hello, or a server name that is no host name, is Rejected. An
// incomplete hello is Unrecognised, unless it is longer than a sniffer is shown
// and its server name lies within what is.
func TLS() Module { return Module{Name: "tls", Wasm: []byte(tlsWasm)} }

// WireGuard returns the module "wireguard", which recognises a WireGuard
// handshake initiation or response by its type and length, and gives the Key
// "wireguard". It authenticates nothing.
func WireGuard() Module { return Module{Name: "wireguard", Wasm: []byte(wireGuardWasm)} }
