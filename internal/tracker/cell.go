package tracker

// A cell is what one key, row or global limit owes. It owes nothing from until on.
//
// A bucket is one timestamp (GCRA): it is full again at until - part/count. A
// window ends at until. The cell remembers its pace because the same timestamp is
// another debt under another plan or policy.
//
// Its methods take the key's [history], which only a sliding window uses.
type cell struct {
	until  int64
	period int64

	// A bucket keeps its count and its part here, and a fixed or calendar window
	// what has been spent.
	amount uint64

	busy uint32 // requests in flight; for a failure budget also the tokens held

	// A slot that began as a copy of a row is marked fromRow. Of the work that is in
	// flight there, at most inherited can be the key's own.
	inherited uint16
	kind      Kind
	marks     marks
}

type marks uint8

const (
	fromRow      marks = 1 << iota
	banned             // the table's bans say until when
	shadowBanned       // likewise, but it binds only while the limit is shadowed

	anyBan = banned | shadowBanned
)

// mostDebt bounds what a window can owe.
const mostDebt = 1 << 52

func newCell(p *pace) cell {
	return cell{period: p.period, amount: uint64(p.count) << 32, kind: p.kind}
}

func (c *cell) count() uint32 { return uint32(c.amount >> 32) }

func (c *cell) part() uint32 { return uint32(c.amount) }

func (c *cell) setPart(part uint32) { c.amount = c.amount>>32<<32 | uint64(part) }

// pace returns the pace that the cell was last judged at.
func (c *cell) pace() pace {
	if c.kind == Bucket {
		return bucketPace(c.period, int64(c.count()))
	}
	return pace{kind: c.kind, period: c.period}
}

func (c *cell) idle(now int64) bool { return c.until <= now && c.busy == 0 }

func (c *cell) forgive() { c.until = 0 }

func (c *cell) keeps(p *pace) bool {
	return c.period == p.period && c.kind == p.kind && (p.kind != Bucket || c.count() == p.count)
}

// wait returns how long it is until the cell owes at most n tokens.
func (c *cell) wait(p *pace, n, now int64, h *history) int64 {
	debt := c.until - now
	switch {
	case debt <= 0:
		return 0
	case p.kind == Bucket:
		ns, slack := p.span(n)
		if c.part() < slack {
			debt++
		}
		return max(debt-ns, 0)
	case p.kind == Sliding:
		return h.wait(n, now)
	case int64(c.amount) <= n:
		return 0
	}
	return debt
}

// spend adds n tokens to the debt.
func (c *cell) spend(p *pace, n, now int64, h *history) {
	switch lapsed := c.until <= now; {
	case n == 0:
	case p.kind == Bucket:
		part := uint64(c.part())
		if lapsed {
			c.until, part = now, 0
		}
		ns, slack := horizon, uint32(0)
		if n == 1 || n <= p.most() { // spares the common case a division
			ns, slack = p.span(n)
		}
		c.until += min(ns, now+horizon-c.until)
		part += uint64(slack)
		if part >= uint64(p.count) {
			part -= uint64(p.count)
			c.until--
		}
		c.setPart(uint32(part))
	case p.kind == Sliding:
		c.record(h, n, now, now)
	case lapsed:
		c.until, c.amount = p.windowEnd(now), uint64(min(n, mostDebt))
	default:
		c.amount += uint64(min(n, mostDebt-int64(c.amount)))
	}
}

// mark identifies the window, or the entry of a sliding one, that was charged last.
func (c *cell) mark() int64 {
	switch c.kind {
	case Bucket:
		return 0
	case Sliding:
		return c.until - c.period
	}
	return c.until
}

// giveBack takes n tokens off the debt. A window takes back only its own, which
// it knows by what its mark was when they were spent.
func (c *cell) giveBack(p *pace, n, mark, now int64, h *history) {
	switch {
	case c.until <= now:
	case p.kind == Bucket:
		if n > p.most() {
			c.forgive()
			return
		}
		ns, slack := p.span(n)
		part := int64(c.part()) - int64(slack)
		c.until -= ns
		if part < 0 {
			c.until, part = c.until+1, part+int64(p.count)
		}
		c.setPart(uint32(part))
	case p.kind == Sliding:
		h.remove(n, mark)
		c.until = h.end()
	case c.until == mark:
		c.amount -= min(uint64(n), c.amount)
	}
}

// owed returns the debt in whole tokens, and a bucket's rest in 1/period of a token.
func (c *cell) owed(now int64, h *history) (whole, rest int64) {
	switch {
	case c.until <= now:
		return 0, 0
	case c.kind == Sliding:
		return h.owed(now), 0
	case c.kind != Bucket:
		return int64(c.amount), 0
	}
	whole, rest = mulDiv(c.until-now, int64(c.count()), c.period)
	rest -= int64(c.part())
	if rest < 0 {
		borrowed := (c.period - 1 - rest) / c.period
		whole, rest = whole-borrowed, rest+borrowed*c.period
	}
	return min(whole, mostDebt), rest
}

// owedWhole returns the debt in tokens, rounded up.
func (c *cell) owedWhole(now int64, h *history) int64 {
	whole, rest := c.owed(now, h)
	return whole + min(rest, 1)
}

// adopt puts the cell at pace p. Under a limit that has no pace any more, an old
// debt just runs out.
func (c *cell) adopt(p *pace, now int64, h *history) {
	if !c.keeps(p) && p.kind != NoTokens {
		c.convert(p, now, h)
	}
}

// convert restates the debt at another pace, keeping it in tokens and rounding
// against the debtor. A fixed window keeps its start, and a sliding one its history.
func (c *cell) convert(p *pace, now int64, h *history) {
	old, fresh := *c, newCell(p)
	c.until, c.period, c.amount, c.kind = 0, fresh.period, fresh.amount, fresh.kind
	switch {
	case old.until <= now:
	case p.kind == Fixed && old.kind == Fixed:
		c.until, c.amount = old.until+p.period-old.period, old.amount
	case p.kind == Sliding && old.kind == Sliding:
		h.dropPast(now)
		h.period = p.period
		c.until = h.end()
	case p.kind != Bucket:
		c.spend(p, old.owedWhole(now, h), now, h)
	default:
		whole, rest := old.owed(now, h)
		c.until = now
		c.spend(p, whole, now, h)
		if rest > 0 {
			parts, _ := mulDiv(rest, p.period, old.period)
			c.until += parts/int64(p.count) + 1
		}
	}
}

// spendShared is spend for a row, which stays at its limit's base pace while
// keys on other plans use it. Converting would let a fast plan pay off a slow
// plan's debt; each adds its own time instead, which can only be stricter.
func (r *row) spendShared(p *pace, n, now int64) {
	c, h := &r.cell, &r.history
	switch own := c.pace(); {
	case c.keeps(p):
		c.spend(p, n, now, h)
	case p.kind != c.kind: // a reload has changed the kind of limit
		c.spend(&own, n, now, h)
	case p.kind == Bucket:
		c.setPart(0)
		c.spend(p, n, now, h)
		c.setPart(0)
	case p.kind == Sliding:
		c.record(h, n, now+max(p.period-c.period, 0), now)
	default:
		c.spend(&own, n, now, h)
		if p.period > c.period && n > 0 {
			c.until = max(c.until, p.windowEnd(now))
		}
	}
}

// seenAt returns a row's debt as a key at pace p sees it.
func (c *cell) seenAt(p *pace) cell {
	seen := newCell(p)
	seen.until = c.until
	if p.kind != Bucket || c.keeps(p) {
		seen.amount = c.amount
	}
	return seen
}
