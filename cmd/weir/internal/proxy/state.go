package proxy

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/config"
	"github.com/weir/weir/internal/statefile"
)

// openState opens the policy's state file, or else the proxy's own.
func (s *Server) openState() (state *admission.State, err error) {
	var path string
	if s.settings.Policy != "" {
		path, err = config.StateFileOf(s.settings.Policy)
		if err != nil {
			return nil, err
		}
	}
	if path != "" {
		return admission.OpenState(path)
	}
	state, err = openDefaultState(s.settings.Listen)
	if errors.Is(err, statefile.ErrUnwritable) { // as in a read-only container, where nobody has asked for one
		s.settings.Logger.Warn("weir: a restart will forget the brake, denies, bans and quotas; set state_file in the policy to a path, or to none", "error", err.Error())
		return admission.OpenState("")
	}
	return state, err
}

// openDefaultState names the file after the address, which no two proxies of a machine have
// at once. A proxy on a port of the system's choosing has no such name to come back to.
func openDefaultState(listen string) (*admission.State, error) {
	host, port, _ := net.SplitHostPort(listen) // a bad address is reported when it is opened
	if strings.Trim(port, "0") == "" {
		return admission.OpenState("")
	}
	dir, err := stateDirectory()
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return nil, fmt.Errorf("the directory for state %w: %w", statefile.ErrUnwritable, err)
	}
	return admission.OpenState(filepath.Join(dir, "proxy-"+url.QueryEscape(host+"-"+port)+".state"))
}

func stateDirectory() (string, error) {
	if dirs := filepath.SplitList(os.Getenv("STATE_DIRECTORY")); len(dirs) > 0 { // systemd's
		return dirs[0], nil
	}
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" {
		return filepath.Join(dir, "weir"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "weir"), err
}
