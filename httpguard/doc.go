// Package httpguard decides which HTTP requests reach a handler.
//
// [Adaptive] is one line of middleware that keeps a server working under overload,
// and [Limit] is one for a limit on each client. [New] makes a [Guard] from a
// [Config], which adds routes, limits by identity, failure budgets, body caps
// and health caches, and can be updated while it serves. Handlers speak to the
// guards that a request has passed through [Identify], [Fail], [Succeed],
// [Release] and [Hold]; without a guard these do nothing, so handlers can be
// tested alone. [Spend] and [Settle] charge them in units of the application's
// own, such as tokens.
//
// A refused request gets 429, 503, 403 or 413 with an RFC 9457 problem body,
// and Retry-After when waiting can help. See [Refusal].
//
// A request is found through its context alone, so middleware inside the guard
// may copy or rewrite it freely. Following it costs one allocation, and its quota
// headers another. A body of unknown length costs one more, and the timer for a
// response of over 2 KiB three. Under an auto limit, timing the client costs four for
// a body, and three for a response that is flushed or that long.
package httpguard
