package testprog

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// StartCaddy runs Caddy on addr, over plain HTTP, with the given contents of a site block.
func StartCaddy(tb testing.TB, site, addr string) {
	tb.Helper()
	cmd := exec.Command(Find(tb, "caddy"), "run", "--adapter", "caddyfile", "--config", "Caddyfile")
	inOwnHome(tb, cmd, "Caddyfile", fmt.Sprintf("{\n\tadmin off\n\tauto_https off\n}\nhttp://%s {\n\tbind 127.0.0.1\n%s\n}\n", addr, site))
	Start(tb, cmd, addr)
}

// StartTraefik runs Traefik on addr with the given dynamic configuration, in TOML.
func StartTraefik(tb testing.TB, routes, addr string) {
	tb.Helper()
	cmd := exec.Command(Find(tb, "traefik"), "--entrypoints.web.address="+addr, "--providers.file.filename=routes.toml",
		"--global.checknewversion=false", "--global.sendanonymoususage=false", "--ping.manualrouting=true")
	inOwnHome(tb, cmd, "routes.toml", routes+"\n[http.routers.ready]\nrule = 'Path(`/traefik-ready`)'\npriority = 1000\nservice = 'ping@internal'\n")
	Start(tb, cmd, addr)
	// It listens before it has read its routes.
	client := http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if resp, err := client.Get("http://" + addr + "/traefik-ready"); err == nil {
			resp.Body.Close()
			if resp.StatusCode == http.StatusOK {
				return
			}
		}
	}
	tb.Fatal("traefik did not load its routes")
}

// inOwnHome gives cmd a directory that holds one file, and none of the user's settings.
func inOwnHome(tb testing.TB, cmd *exec.Cmd, name, text string) {
	cmd.Dir = tb.TempDir()
	cmd.Env = []string{"HOME=" + cmd.Dir}
	if err := os.WriteFile(filepath.Join(cmd.Dir, name), []byte(text), 0o600); err != nil {
		tb.Fatal(err)
	}
}
