package review

import (
	"strings"
	"testing"

	"github.com/weir/weir/config"
)

func TestTheDNSSectionIsPrinted(t *testing.T) {
	r, err := File("../../../../config/testdata/v1-dns.yaml", config.Overrides{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := r.Print(&out); err != nil {
		t.Fatal(err)
	}
	if text := out.String(); !strings.Contains(text, "dns\n  responses_per_second: 5\n") || !strings.HasPrefix(text, "udp\n") {
		t.Errorf("want the UDP guard and the DNS limits in:\n%s", text)
	}
}
