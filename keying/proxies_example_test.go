package keying_test

import (
	"fmt"
	"log"
	"net/http"

	"github.com/weir/weir/keying"
)

func ExampleResolver_Client() {
	resolver, err := keying.NewResolver(keying.Proxies{TrustedProxies: []string{"10.0.0.0/8"}})
	if err != nil {
		log.Fatal(err)
	}
	// The client forged the first entry; two proxies appended the others.
	header := http.Header{"X-Forwarded-For": {"192.0.2.1, 203.0.113.7, 10.0.0.2"}}

	fmt.Println(resolver.Client("10.0.0.1:4000", header))     // a trusted proxy
	fmt.Println(resolver.Client("198.51.100.9:4000", header)) // a stranger
	fmt.Println(resolver.Client("192.168.0.1:4000", header))  // probably a proxy left off the list
	// Output:
	// 203.0.113.7 false
	// 198.51.100.9 false
	// 192.168.0.1 true
}

// This balancer appends the client's address and then its own.
func ExampleProxies_hops() {
	resolver, err := keying.NewResolver(keying.Proxies{TrustedProxies: []string{"10.0.0.0/8"}, ProxyHops: 2})
	if err != nil {
		log.Fatal(err)
	}
	client, _ := resolver.Client("10.0.0.1:4000", http.Header{"X-Forwarded-For": {"192.0.2.1,203.0.113.7,198.51.100.10"}})
	fmt.Println(client)
	// Output: 203.0.113.7
}
