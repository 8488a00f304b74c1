// Package hostile tests the guards together, through their exported API, against
// the corpora of package testcorpus and in a soak on loopback.
package hostile
