package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCheckAndReplayLeaveTheStateFileAlone(t *testing.T) {
	dir := t.TempDir()
	state := filepath.Join(dir, "state")
	if err := os.WriteFile(state, []byte("damaged"), 0o600); err != nil {
		t.Fatal(err)
	}
	policy := file(t, "version: 1\nstate_file: '"+state+"'\nhttp: {limits: [{name: monthly, by: address, window: 1/30d}]}")
	log := file(t, `192.0.2.1 - - [10/Oct/2025:13:55:36 +0000] "GET / HTTP/1.1" 200 5`+"\n")
	for _, args := range [][]string{{"check", policy}, {"replay", "--policy", policy, log}} {
		var errs strings.Builder
		if status := (console{out: io.Discard, err: &errs}).run(args); status != 0 {
			t.Errorf("%s: status %d: %s", args[0], status, &errs)
		}
	}
	files, _ := os.ReadDir(dir)
	if data, _ := os.ReadFile(state); len(files) != 1 || string(data) != "damaged" {
		t.Errorf("the directory has %v, and the file %q", files, data)
	}
}
