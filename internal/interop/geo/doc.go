// Package geo tests weir on databases from MaxMind's own writer, and writes those in
// keying/geo/testdata.
package geo
