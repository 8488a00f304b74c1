package review

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/config"
)

// BenchmarkIdentities checks a policy with a limit for each of n identities.
func BenchmarkIdentities(b *testing.B) {
	for _, list := range []string{"limits", "routes"} {
		for _, n := range []int{125, 250, 500} {
			var identities, items strings.Builder
			for i := range n {
				fmt.Fprintf(&identities, "    k%d: {header: X-K%d}\n", i, i)
				item := fmt.Sprintf("{name: l%d, by: identity.k%d, rate: 9/s}", i, i)
				if list == "routes" {
					item = fmt.Sprintf("{name: r%d, match: [/r%d], limits: [%s]}", i, i, item)
				}
				fmt.Fprintf(&items, "    - %s\n", item)
			}
			path := filepath.Join(b.TempDir(), "weir.yaml")
			if err := os.WriteFile(path, fmt.Appendf(nil, "version: 1\nhttp:\n  identities:\n%s  %s:\n%s", &identities, list, &items), 0o600); err != nil {
				b.Fatal(err)
			}
			b.Run(fmt.Sprint(list, "/", n), func(b *testing.B) {
				for b.Loop() {
					r, err := File(path, config.Overrides{}, nil)
					if err != nil {
						b.Fatal(err)
					}
					if err := r.Print(io.Discard); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
