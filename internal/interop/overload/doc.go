// Package overload measures overload control beside other adaptive limiters:
// drawn applications and worker pools in virtual time,
// and a CPU-bound server on real sockets. It has
// the figures of docs/performance.md and draws docs/overload.svg; run "make overload".
package overload
