package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
)

const (
	minTokenLength = 16
	maxTokenLength = 1024
	tokenRemedy    = "make one with: openssl rand -hex 32"
)

// A Token is the secret that callers must present. It keeps only a digest, and
// comes only from the environment or a private file, so that it does not end up
// in a policy or in source code.
type Token struct {
	digest func() [sha256.Size]byte // a func, so that no printing of a Config can show it
}

// TokenFromEnv returns the token in the named environment variable. A token
// has 16 to 1,024 printable ASCII characters and no spaces; white space around
// it is ignored.
func TokenFromEnv(name string) (Token, error) {
	return parseToken("$"+name, os.Getenv(name))
}

// TokenFromFile is like [TokenFromEnv] for a file, which only its owner may be
// able to read or write (mode 0600 or 0400). Windows has no such modes, and
// there the file's access list is not checked.
func TokenFromFile(path string) (Token, error) {
	f, err := os.Open(path)
	if err != nil {
		return Token{}, fmt.Errorf("admin token: %w", err)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return Token{}, fmt.Errorf("admin token: %w", err)
	}
	if mode := info.Mode().Perm(); mode&0o077 != 0 && runtime.GOOS != "windows" {
		return Token{}, fmt.Errorf("admin token: %s has mode %04o, so others can get at it; run chmod 600 on it", path, mode)
	}
	text, err := io.ReadAll(io.LimitReader(f, 2*maxTokenLength))
	if err != nil {
		return Token{}, fmt.Errorf("admin token: %w", err)
	}
	return parseToken(path, string(text))
}

// parseToken never quotes the text in its errors.
func parseToken(source, text string) (Token, error) {
	text = strings.TrimSpace(text)
	switch {
	case text == "":
		return Token{}, fmt.Errorf("admin token: %s is empty; %s", source, tokenRemedy)
	case len(text) < minTokenLength || len(text) > maxTokenLength:
		return Token{}, fmt.Errorf("admin token: %s must hold %d to %d characters; %s", source, minTokenLength, maxTokenLength, tokenRemedy)
	case strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }):
		return Token{}, fmt.Errorf("admin token: %s must hold one word of printable ASCII; %s", source, tokenRemedy)
	}
	digest := sha256.Sum256([]byte(text))
	return Token{func() [sha256.Size]byte { return digest }}, nil
}

// matches compares digests, so its time reveals neither the token's length nor
// how much of a guess was right.
func (t Token) matches(offered string) bool {
	want, got := t.digest(), sha256.Sum256([]byte(offered))
	return subtle.ConstantTimeCompare(want[:], got[:]) == 1
}
