package overload

// Anybody can call a critical URL. So a request that is critical and Unchecked is favoured,
// in the line and with the reserve, only while those that have been are fewer than the
// reserve. The others compete as ordinary requests.

// DefaultFavour is the percentage of a limit that is theirs if it has no reserve.
const DefaultFavour = 25

// classOf returns the class that a caller is treated as.
func (p *Pool) classOf(c *Caller, e *Endpoint) Class {
	if c.Unchecked && c.Class == Critical && p.favoured >= p.mostFavoured(e) {
		return Normal
	}
	return c.Class
}

func (p *Pool) mostFavoured(e *Endpoint) int {
	ordinary, reserve := p.ceiling-p.reserved, p.reserved
	if p.terms.Auto && e.strained {
		ordinary, reserve = p.capFor(Normal), p.capFor(Critical)-p.capFor(Normal)
	}
	if reserve > 0 {
		return reserve
	}
	return (ordinary*DefaultFavour + 99) / 100
}

// countFavour adds n, for a slot or a waiter that is favoured.
func (p *Pool) countFavour(isFavoured bool, n int) {
	if isFavoured {
		p.favoured += n
	}
}
