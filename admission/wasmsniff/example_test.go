package wasmsniff_test

import (
	"crypto/tls"
	"fmt"
	"log"
	"net"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/admission/wasmsniff"
)

func Example() {
	sniffers, err := wasmsniff.New(wasmsniff.Config{
		Modules: []wasmsniff.Module{wasmsniff.TLS(), wasmsniff.WireGuard()},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer sniffers.Close()

	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: "Shop.Example"}).Handshake() }()

	// A guard that was given admission.WithSniffer(sniffers) does this itself.
	first := make([]byte, admission.MaxSniff)
	n, _ := server.Read(first)
	hint, err := sniffers.Sniff(first[:n])
	fmt.Println(hint.Verdict == admission.Recognised, hint.Host, hint.Key, err)
	// Output: true shop.example tls <nil>
}

func ExampleSet_Update() {
	sniffers, err := wasmsniff.New(wasmsniff.Config{Modules: []wasmsniff.Module{wasmsniff.TLS()}})
	if err != nil {
		log.Fatal(err)
	}
	defer sniffers.Close()

	err = sniffers.Update(wasmsniff.Config{
		Modules: []wasmsniff.Module{{File: "wireguard.wasm"}},
		Pins:    map[string]string{"wireguard": "7894614cafbd90b4bf3c966ce46377adef185a59dea6dc3d6981f64c2fb35425"},
	})
	if err != nil {
		fmt.Println("the previous set stays:", err)
		return
	}
	fmt.Println("updated")
	// Output: updated
}
