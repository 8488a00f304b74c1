package proxy

import (
	"crypto/tls"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/internal/wholefile"
)

// secretFile returns the file that NAME_FILE gives in place of the variable NAME.
func secretFile(name string) (string, error) {
	path := os.Getenv(name + "_FILE")
	if path != "" && os.Getenv(name) != "" {
		return "", fmt.Errorf("both %[1]s and %[1]s_FILE are set; keep one", name)
	}
	return path, nil
}

// secret returns the value of the variable name, or the text of its file.
func secret(name string) (string, error) {
	path, err := secretFile(name)
	if path == "" {
		return os.Getenv(name), err
	}
	text, err := wholefile.Read(path, 1)
	if err != nil {
		return "", fmt.Errorf("%s_FILE: %w", name, err)
	}
	return strings.TrimRight(string(text), "\r\n"), nil
}

const tokenVariable = "WEIR_ADMIN_TOKEN" //nolint:gosec // a name

// hasAdminToken is true of a variable that is set but empty, which is then an error.
func hasAdminToken() bool {
	_, inVariable := os.LookupEnv(tokenVariable)
	_, inFile := os.LookupEnv(tokenVariable + "_FILE")
	return inVariable || inFile
}

func adminToken() (admin.Token, error) {
	path, err := secretFile(tokenVariable)
	switch {
	case err != nil:
		return admin.Token{}, err
	case path != "":
		return admin.TokenFromFile(path)
	}
	return admin.TokenFromEnv(tokenVariable)
}

// A certificate is the last pair of its files that was valid.
type certificate struct {
	chain, key string
	pair       atomic.Pointer[tls.Certificate]
}

func (c *certificate) reload() error {
	pair, err := tls.LoadX509KeyPair(c.chain, c.key)
	if err != nil {
		return fmt.Errorf("--tls-cert %s, --tls-key %s: %w", c.chain, c.key, err)
	}
	c.pair.Store(&pair)
	return nil
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.pair.Load(), nil }
