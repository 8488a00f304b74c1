package redisbudget_test

import (
	"fmt"
	"log"
	"net/netip"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/budget/redisbudget"
)

// Every instance that runs this draws on the same 100 requests a minute for
// each address. The guards take the same option and the same limits.
func Example() {
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer client.Close()
	store, err := redisbudget.New(client, redisbudget.Config{Secret: os.Getenv("WEIR_SECRET")})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	gate, err := admission.New(admission.Policy{Limits: []admission.Limit{
		{Name: "flood", By: admission.ByNetwork, Rate: budget.PerSecond(400)},
		{Name: "quota", By: admission.ByAddress, Window: budget.PerMinute(100), Scope: admission.Shared},
	}}, admission.WithStore(store))
	if err != nil {
		log.Fatal(err)
	}

	ticket, decision := gate.Admit(admission.Request{Addr: netip.MustParseAddr("192.0.2.1")})
	defer ticket.Done()
	fmt.Println(decision.Admitted())
}

func ExampleNew_noSecret() {
	client := redis.NewClient(&redis.Options{})
	defer client.Close()
	_, err := redisbudget.New(client, redisbudget.Config{})
	fmt.Println(err)
	// Output: Secret: has 0 bytes; want at least 16 random ones, the same on every instance
}
