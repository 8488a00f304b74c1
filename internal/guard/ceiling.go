package guard

import "github.com/weir/weir/budget"

// Ceiling gives a number its [Default], and checks that it is from 1 to most.
func (k Checker) Ceiling(setting string, v *int, usual, most int) {
	Default(k, setting, v, usual, "set it")
	if *v < 1 || *v > most {
		k.Addf(setting, "%d is out of range; want 1 to %d", *v, most)
		*v = most // so that the settings it bounds are not blamed too
	}
}

// CeilingOrNone is Ceiling for a number that may also be [budget.None].
func (k Checker) CeilingOrNone(setting string, v *int, usual, most int) {
	Default(k, setting, v, usual, "set it")
	if *v < budget.None || *v > most {
		k.Addf(setting, "%d is out of range; want 1 to %d, or none", *v, most)
		*v = usual // likewise
	}
}
