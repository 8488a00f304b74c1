package proxy

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/budget/redisbudget"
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

func adminToken() (admin.Token, error) {
	const name = "WEIR_ADMIN_TOKEN"
	path, err := secretFile(name)
	switch {
	case err != nil:
		return admin.Token{}, err
	case path != "":
		return admin.TokenFromFile(path)
	}
	return admin.TokenFromEnv(name)
}

// openRedis never quotes the URL in its errors, in case it holds a password.
func (s *Server) openRedis() (*redisbudget.Store, error) {
	u, err := url.Parse(s.settings.Redis)
	if err != nil {
		return nil, errors.New("want a URL, such as redis://127.0.0.1:6379/0")
	}
	if _, given := u.User.Password(); given {
		return nil, errors.New("the URL has a password, which every user of this machine can see; put it in WEIR_REDIS_PASSWORD")
	}
	options, err := redis.ParseURL(s.settings.Redis)
	if err != nil {
		return nil, fmt.Errorf("%w; want a URL, such as redis://127.0.0.1:6379/0", err)
	}
	options.Password, err = secret("WEIR_REDIS_PASSWORD")
	if err != nil {
		return nil, err
	}
	hashKey, err := secret("WEIR_SECRET")
	if err != nil {
		return nil, err
	}
	if len(hashKey) < 16 {
		return nil, errors.New("WEIR_SECRET must hold 16 bytes or more, the same on every instance; make one with: openssl rand -hex 32")
	}
	client := redis.NewClient(options)
	s.closers = append(s.closers, func() { client.Close() })
	store, err := redisbudget.New(client, redisbudget.Config{Secret: hashKey, Logger: s.settings.Logger})
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, func() { store.Close() })
	return store, nil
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
