package testprog

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"testing"
)

// StartNginx runs nginx with the given contents of its http block, which must
// listen on addr. It relies on no user, group or path that nginx was built with.
func StartNginx(tb testing.TB, http, addr string) {
	tb.Helper()
	program, dir := Find(tb, "nginx"), tb.TempDir()
	config := fmt.Sprintf(`%[1]s daemon off; master_process off; pid %[2]q; lock_file %[3]q; error_log stderr;
events { worker_connections 8192; }
http {
	access_log off;
	client_body_temp_path %[4]q; proxy_temp_path %[4]q; fastcgi_temp_path %[4]q; uwsgi_temp_path %[4]q; scgi_temp_path %[4]q;
	%[5]s
}`, nginxUser(tb), filepath.Join(dir, "pid"), filepath.Join(dir, "lock"), dir, http)
	path := filepath.Join(dir, "nginx.conf")
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		tb.Fatal(err)
	}
	Start(tb, exec.Command(program, "-e", "stderr", "-p", dir, "-c", path), addr)
}

// nginxUser returns the user directive. Started by root, nginx otherwise looks up
// the account that it was built for, such as a group "nobody", which Debian lacks.
func nginxUser(tb testing.TB) string {
	if os.Geteuid() != 0 {
		return ""
	}
	root, err := user.LookupId("0")
	if err != nil {
		tb.Fatal(err)
	}
	group, err := user.LookupGroupId(root.Gid)
	if err != nil {
		tb.Fatal(err)
	}
	return fmt.Sprintf("user %s %s;", root.Username, group.Name)
}
