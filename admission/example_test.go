package admission_test

import (
	"fmt"
	"log"
	"net/netip"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
)

// A gate can guard anything, here the events of a chat connection.
func Example() {
	gate, err := admission.New(admission.Policy{
		Routes: []admission.Route{{
			Name: "post",
			Limits: []admission.Limit{
				{Name: "posts", By: admission.ByIdentity("user"), Window: budget.PerMinute(2)},
			},
		}},
	})
	if err != nil {
		log.Fatal(err)
	}

	post := func(from netip.Addr, user string) string {
		ticket, d := gate.Admit(admission.Request{Addr: from, Route: "post"})
		defer ticket.Done()
		if d.Admitted() {
			d = ticket.Identify(keying.ID("user", user))
		}
		if !d.Admitted() {
			return fmt.Sprintf("%v by %s", d.Reason, d.Limit)
		}
		return "posted"
	}
	for range 3 {
		fmt.Println(post(netip.MustParseAddr("203.0.113.7"), "u42"))
	}
	// Output:
	// posted
	// posted
	// rate_limited by posts
}
