package caller

import "sync/atomic"

// A success earns a tenth of a retry, and a credential can save up retryReserve. It may
// borrow as many again, for a first burst that is sent before anything is known. A host
// lends enough for several credentials, but not for thousands: each user's token would
// otherwise bring its own retries to an outage.
const retryPrice, retryReserve, hostReserve = 10, 64, 4 * retryReserve

// A retryBudget counts in successes. It is negative while it owes some.
type retryBudget struct{ balance atomic.Int64 }

// earn counts a success, unless so many retries are saved already.
func (b *retryBudget) earn(most int64) {
	for n := b.balance.Load(); n < most*retryPrice; n = b.balance.Load() {
		if b.balance.CompareAndSwap(n, n+1) {
			return
		}
	}
}

// spend takes a retry, unless more than mostOwed would then be owed.
func (b *retryBudget) spend(mostOwed int64) bool {
	for n := b.balance.Load(); n-retryPrice >= -mostOwed*retryPrice; n = b.balance.Load() {
		if b.balance.CompareAndSwap(n, n-retryPrice) {
			return true
		}
	}
	return false
}

// spendOrBorrow takes a retry that b has earned, or else one that its host lends.
func (b *retryBudget) spendOrBorrow(host *retryBudget) bool {
	if b.spend(0) {
		return true
	}
	if !b.spend(retryReserve) {
		return false
	}
	isLent := host.spend(hostReserve)
	if !isLent {
		b.balance.Add(retryPrice)
	}
	return isLent
}
