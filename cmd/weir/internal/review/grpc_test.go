package review_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/cmd/weir/internal/review"
	"github.com/weir/weir/config"
)

func TestAGRPCSectionIsExplained(t *testing.T) {
	path := filepath.Join(t.TempDir(), "weir.yaml")
	const policy = `{version: 1, grpc: {client_header: x-client, identities: {key: {bearer: true}},
  routes: [{name: chat, match: [/shop.Chat/], limits: [{name: keys, by: identity.key, rate: 5/s}]}]}}`
	if err := os.WriteFile(path, []byte(policy), 0o600); err != nil {
		t.Fatal(err)
	}
	r, err := review.File(path, config.Overrides{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	r.Print(&out)
	for text, want := range map[string]bool{"route chat": true, "route grpc.health": true, "warning: grpc.client_header": true, "an identity named": false} {
		if strings.Contains(out.String(), text) != want {
			t.Errorf("has %q: want %v, in\n%s", text, want, &out)
		}
	}
}
