// Package budget keeps token buckets, fixed windows and concurrency caps for
// many keys in bounded memory.
//
// A [Tracker] is a keyed limiter that is usable alone. It holds at most
// [Keys.Max] keys and never drops one that owes something, so a flood of new
// keys can neither exhaust memory nor buy a limited key a fresh burst. It
// starts no goroutine.
//
// Use package admission to charge several limits together, all or none, or to
// change limits while running.
package budget
