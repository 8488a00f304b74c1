// Package gateset holds what the packages that describe gates have in common.
package gateset

import (
	"errors"
	"fmt"
	"strings"

	"github.com/weir/weir/admission"
)

// Check returns an error unless there are gates and their names tell them apart.
func Check(gates []*admission.Gate) error {
	if len(gates) == 0 {
		return errors.New("there are no gates; pass each guard's Gate()")
	}
	seen := make(map[string]bool, len(gates))
	for i, g := range gates {
		if g == nil {
			return fmt.Errorf("gate %d is nil; pass a guard's Gate()", i)
		}
		if seen[g.Name()] {
			return fmt.Errorf("two gates are named %q; tell them apart with admission.WithName", g.Name())
		}
		seen[g.Name()] = true
	}
	return nil
}

// Limits returns the shared and the routes' limits of g's policy, by name.
func Limits(g *admission.Gate) map[string]admission.Limit {
	policy, limits := g.Policy(), make(map[string]admission.Limit)
	for _, l := range policy.Limits {
		limits[l.Name] = l
	}
	for _, r := range policy.Routes {
		for _, l := range r.Limits {
			limits[l.Name] = l
		}
	}
	return limits
}

// Identities returns the names of all the identities in some keys.
func Identities(keys ...admission.By) (names []string) {
	for _, by := range keys {
		for part := range strings.SplitSeq(string(by), "+") {
			if name := admission.By(part).Identity(); name != "" {
				names = append(names, name)
			}
		}
	}
	return names
}
