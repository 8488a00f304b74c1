// Package drawn holds only tests. They draw policies from a seed, and check what must
// hold of every policy, on every guard.
package drawn
