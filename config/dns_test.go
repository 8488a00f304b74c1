package config_test

import (
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/config"
	"github.com/weir/weir/udpguard"
	"github.com/weir/weir/udpguard/dnslimit"
)

func TestFaultsOfTheDNSSectionNameTheirLines(t *testing.T) {
	_, err := config.Parse("f", []byte("version: 1\ndns:\n  slip: 11\nudp:\n  sessions: {}\n"))
	for _, want := range []string{"f:3: dns.slip: 11", "f:5: udp.sessions: on"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q in %v", want, err)
		}
	}
}

func TestTheWatcherGivesALimiterItsSection(t *testing.T) {
	path, quiet := filepath.Join(t.TempDir(), "weir.yaml"), slog.New(slog.DiscardHandler)
	if err := os.WriteFile(path, []byte("version: 1\ndns: {responses_per_second: 3}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	guard, err := udpguard.New(udpguard.Config{}, admission.WithLogger(quiet), admission.WithClock(func() time.Time { return time.Time{} }))
	if err != nil {
		t.Fatal(err)
	}
	limiter, err := dnslimit.New(guard, dnslimit.Config{})
	if err != nil {
		t.Fatal(err)
	}
	w, err := config.Watch(config.Watched{Path: path, UDP: guard, DNS: limiter, Logger: quiet})
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	for range 10 {
		limiter.Limit(netip.MustParseAddr("192.0.2.1"), []byte{2: 0x80, 11: 0})
	}
	if sent := limiter.Stats().Sent; sent != 3 {
		t.Errorf("%d responses were sent, want 3", sent)
	}
}

func TestEndDeniedFalseNamesTheSettingThatKeepsPeers(t *testing.T) {
	for _, section := range []string{"tcp: {end_denied: false}", "udp: {sessions: {end_denied: no}}"} {
		if _, err := config.Parse("f", []byte("version: 1\n"+section)); err == nil || !strings.Contains(err.Error(), "keep_denied: true") {
			t.Errorf("%s: got %v", section, err)
		}
	}
}
