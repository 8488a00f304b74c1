// Package request is one request's lifetime. In order, it is
//
//   - admitted, and given a [Ticket] if it holds or needs anything (admit.go);
//   - moved to another route and identified, any number of times (identify.go);
//   - charged for what it spends (meter.go);
//   - told to wait for its client, or to stream (pace.go);
//   - judged, released and done (ticket.go).
//
// What it has spent may be settled even after that. Each step that charges is a stage of
// package engine, on the request's account. Package admission states the contracts of the
// methods that share a name.
package request
