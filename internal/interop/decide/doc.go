// Package decide measures one keyed decision, and the memory behind it, in
// weir and in other limiters.
package decide
