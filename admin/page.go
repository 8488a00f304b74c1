package admin

import (
	"crypto/sha256"
	_ "embed" // for the page's parts
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"sync"
)

var (
	//go:embed page/index.html
	pageHTML string
	//go:embed page/style.css
	pageStyle string
	//go:embed page/base.js
	baseScript string
	//go:embed page/gates.js
	gatesScript string
	//go:embed page/health.js
	healthScript string
	//go:embed page/lookup.js
	lookupScript string
	//go:embed page/controls.js
	controlsScript string
	//go:embed page/session.js
	sessionScript string
)

// page returns the one document, and a content security policy that lets only
// its own style and script run. Trusted Types make the browser refuse any
// attempt to turn a string into markup.
var page = sync.OnceValues(func() (document, policy string) {
	document = pageHTML
	inline := func(tag, text string) (source string) {
		text = strings.ReplaceAll(text, "\r\n", "\n") // as the browser does before hashing
		document = strings.Replace(document, "<"+tag+"></"+tag+">", "<"+tag+">"+text+"</"+tag+">", 1)
		sum := sha256.Sum256([]byte(text))
		return tag + "-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	policy = strings.Join([]string{
		"default-src 'none'", inline("style", pageStyle),
		inline("script", baseScript+gatesScript+healthScript+lookupScript+controlsScript+sessionScript),
		"connect-src 'self'", "img-src data:", "base-uri 'none'", "form-action 'none'", "frame-ancestors 'none'",
		"require-trusted-types-for 'script'", "trusted-types 'none'",
	}, "; ")
	return document, policy
})

func servePage(w http.ResponseWriter) {
	document, policy := page()
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Cross-Origin-Opener-Policy", "same-origin")
	_, _ = io.WriteString(w, document) // it fails only if the caller has gone
}
