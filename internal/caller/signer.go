package caller

import (
	"encoding/base64"
	"hash/maphash"
	"strings"
)

// longestSigned bounds the work of reading a credential. A longer one counts whole.
const longestSigned = 8 << 10

// A knownToken saves decoding a JWT on each call. Both fields are hashes.
type knownToken struct{ token, signer uint64 }

// signerOf hashes what stays the same in a credential from call to call: a signature
// or a JWT without its times, nonces and digests, and anything else whole.
func (t *Transport) signerOf(credential string) uint64 {
	scheme, rest, hasScheme := strings.Cut(credential, " ")
	if !hasScheme {
		scheme, rest = "", credential
	}
	switch {
	case len(credential) > longestSigned:
	case strings.HasPrefix(rest, "eyJ") && strings.Count(rest, ".") == 2: // `{"` in base64
		return t.signerOfJWT(rest)
	case scheme == "Bearer" || scheme == "Basic":
	default:
		if sum, isSigned := t.sumOfLasting(rest, '='); isSigned {
			return sum
		}
		if isSignatureScheme(strings.ToLower(scheme)) { // "AWS key:signature", or a bare signature
			credential = scheme
			if key, _, hasKey := strings.Cut(rest, ":"); hasKey {
				credential = key
			}
		}
	}
	return maphash.String(t.seed, credential)
}

func isSignatureScheme(s string) bool {
	return s == "aws" || s == "signature" || strings.HasPrefix(s, "sharedkey") || strings.Contains(s, "hmac")
}

func (t *Transport) signerOfJWT(jwt string) uint64 {
	token := maphash.String(t.seed, jwt)
	slot := &t.tokens[token%uint64(len(t.tokens))]
	t.mu.Lock()
	known := *slot
	t.mu.Unlock()
	if known.token == token {
		return known.signer
	}
	known = knownToken{token: token}
	for part := range strings.SplitSeq(jwt[:strings.LastIndexByte(jwt, '.')], ".") {
		object, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(part, "="))
		if err != nil {
			return token
		}
		sum, _ := t.sumOfLasting(string(object), ':')
		known.signer += sum
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	*slot = known
	return known.signer
}

// sumOfLasting hashes the pairs of `a=1, b="2"` or `{"a":1,"b":"2"}` that last from call
// to call, in any order, and reports whether there were others.
func (t *Transport) sumOfLasting(list string, equals byte) (sum uint64, hasOthers bool) {
	separator := ","
	if !strings.Contains(list, separator) {
		separator = "&"
	}
	for pair := range strings.SplitSeq(strings.Trim(list, "{}"), separator) {
		pair = strings.TrimSpace(pair)
		name := pair[:max(strings.IndexByte(pair, equals), 0)]
		switch strings.TrimPrefix(strings.ToLower(strings.Trim(name, `"`)), "oauth_") {
		case "signature", "sig", "mac", "response", "signedheaders", "headers", "hash", "body_hash", "uri",
			"nonce", "cnonce", "nc", "jti", "timestamp", "ts", "created", "expires", "iat", "nbf", "exp":
			hasOthers = true
			continue
		case "credential": // of AWS: the key, and then the day and the scope
			pair, _, _ = strings.Cut(pair, "/")
		}
		sum += maphash.String(t.seed, pair)
	}
	return sum, hasOthers
}
