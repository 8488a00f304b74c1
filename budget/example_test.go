package budget_test

import (
	"fmt"
	"log"
	"net/netip"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
)

func Example() {
	perClient, err := budget.New(budget.Config{Rate: budget.PerMinute(10), Burst: 2})
	if err != nil {
		log.Fatal(err)
	}
	client := keying.Address(netip.MustParseAddr("203.0.113.7"))
	for range 3 {
		fmt.Println(perClient.Allow(client))
	}
	// Output:
	// true
	// true
	// false
}

func ExampleTracker_Take() {
	guesses, err := budget.New(budget.Config{Window: budget.PerHour(2), Failures: true})
	if err != nil {
		log.Fatal(err)
	}
	login := func(user, password string) string {
		ticket, d := guesses.Take(budget.Request{Key: keying.ID("user", user).Key()})
		if !d.Admitted {
			return "try later"
		}
		defer ticket.Done()
		if password != "right" {
			return "wrong password"
		}
		ticket.Succeed()
		return "welcome"
	}
	for _, password := range []string{"right", "wrong", "wrong", "right"} {
		fmt.Println(login("root", password))
	}
	// Output:
	// welcome
	// wrong password
	// wrong password
	// try later
}
