package wholefile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRead(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "list")
	for _, size := range []int{0, 1, 1 << 20, 1<<20 + 1} {
		want := strings.Repeat("x", size)
		if err := os.WriteFile(path, []byte(want), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := Read(path, 1)
		if size > 1<<20 {
			if err == nil || !strings.Contains(err.Error(), "limit of 1 MiB") {
				t.Errorf("%d bytes: %v; want the limit named", size, err)
			}
		} else if err != nil || string(got) != want {
			t.Errorf("%d bytes: read %d, %v", size, len(got), err)
		}
	}
	for _, bad := range []string{dir, filepath.Join(dir, "missing")} {
		if _, err := Read(bad, 1); err == nil || !strings.Contains(err.Error(), bad) {
			t.Errorf("Read(%s): %v; want the path named", bad, err)
		}
	}
}
