// Package admission decides who gets in, before any expensive work. It knows
// no protocol: packages httpguard, udpguard and tcpguard are adapters over it,
// and a [Gate] can guard anything else, such as an RPC or a chat event,
// directly.
//
// # Stages
//
// A request passes up to four stages, cheapest first:
//
//  1. Screen: the allow and deny lists, countries and the [Brake].
//  2. Source: the limits by address, by network and for everybody.
//  3. Identity: the limits by identity, at each [Ticket.Identify].
//  4. Settle: [Ticket.Done] frees slots and charges failures, exactly once.
//
// [Gate.Admit] runs the first two. [Gate.Wait] does too, and lets a request wait
// for a token or a slot.
//
// [Protocol] and [Instant], and the ticket's Refuse, Report and Sniff, are for the
// authors of guards.
//
// # Promises
//
// Within one process, the tracked keys never pass the policy's ceiling (a
// lowered one, once the tables have drained), and a key that owes something or
// has work in flight is never dropped. No limit admits more than it allows,
// under any interleaving. A stage charges all its limits or none, so a refusal
// spends nothing and adds no key. Ordinary traffic cannot spend what is reserved
// for critical work. No credential or address is kept in a tracker or shown in
// an error, a log or a statistic.
//
// A limit whose scope is [Shared] holds across instances through a [Store],
// within the weaker bounds that the store states.
//
// With a Concurrency of [budget.Auto], a server keeps doing nearly all the work it
// can under any overload, and the light user goes first. A request that waits and
// is then refused has spent nothing. A gate starts no goroutine.
//
// No key table defeats a botnet in every network: the server and the clients
// it already knows are protected, and newcomers compete.
package admission
