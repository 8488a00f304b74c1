// Package property compares weir with simple models, on inputs that rapid draws.
package property
