// Package httpguard decides which HTTP requests reach a handler.
//
// [Limit] is one line of middleware for one limit. [New] makes a [Guard] from a
// [Config], which adds routes, limits by identity, failure budgets, body caps
// and health caches, and can be updated while it serves. Handlers speak to the
// guards that a request has passed through [Identify], [Fail], [Succeed],
// [Release] and [Hold]; without a guard these do nothing, so handlers can be
// tested alone.
//
// A refused request gets 429, 503, 403 or 413 with an RFC 9457 problem body,
// and Retry-After when waiting can help. See [Refusal].
//
// A route pays only for what it uses. Under limits by address, by network and
// for everybody, the guard allocates nothing, and the handler gets the server's
// own ResponseWriter and Request. Following a request costs an allocation or
// two: that is for identities, verdicts, a brake, counted outcomes, a health
// cache, a body of unknown length, and any guard whose Route method is in use.
package httpguard
