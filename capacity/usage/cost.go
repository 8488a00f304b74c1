package usage

import (
	"encoding/json"
	"strconv"
)

// A Cost is an exact amount of money, or unknown. The zero Cost is unknown;
// something free costs Known(0). In JSON it is a number or null.
type Cost struct {
	amount int64
	known  bool
}

// Known returns a cost of the given amount.
func Known(amount int64) Cost { return Cost{amount: amount, known: true} }

// Amount returns the cost and whether it is known.
func (c Cost) Amount() (amount int64, known bool) { return c.amount, c.known }

// String returns the amount in decimal, or "unknown".
func (c Cost) String() string {
	if !c.known {
		return "unknown"
	}
	return strconv.FormatInt(c.amount, 10)
}

// MarshalJSON implements [json.Marshaler].
func (c Cost) MarshalJSON() ([]byte, error) { return json.Marshal(c.pointer()) }

// UnmarshalJSON implements [json.Unmarshaler].
func (c *Cost) UnmarshalJSON(data []byte) error {
	var amount *int64
	if err := json.Unmarshal(data, &amount); err != nil {
		return err
	}
	*c = costOf(amount)
	return nil
}

// pointer and costOf convert to and from the form that JSON and SQL share.
func (c Cost) pointer() *int64 {
	if !c.known {
		return nil
	}
	return &c.amount
}

func costOf(amount *int64) Cost {
	if amount == nil {
		return Cost{}
	}
	return Known(*amount)
}
