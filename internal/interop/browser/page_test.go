package browser

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/weir/weir/admission"
)

func TestAnOperatorWithOnlyAKeyboard(t *testing.T) {
	s, b := newSite(t), newTab(t)
	b.forbidFaults()
	b.do(chromedp.Navigate(s.internal.URL + "/ops/"))

	t.Log("signing in")
	b.tabTo("#sign-in [name=actor]")
	b.press("oncall\tnot-the-token\r")
	b.sees("#notice", "The token is wrong")
	b.press(secret + "\r")
	b.sees(".gate", "enforcing")
	b.sees("#health.good", "Nothing is wrong")
	b.sees("#uptime", "Up for")
	if kept := b.eval("localStorage.length + sessionStorage.length + document.cookie + location.search"); kept != "0" {
		t.Errorf("the page keeps %q", kept)
	}

	t.Log("watching a flood")
	b.tabTo("#networks-on")
	b.press(" ")
	b.sees("#networks-note", "No refusals")
	s.answers(t, 40, http.StatusTooManyRequests)
	b.sees("#networks li", "127.0.0.0/24")
	b.sees("#networks li", "35")
	b.sees("#limits", "5 of 100 tokens")
	b.sees("#health.bad", "Much is refused")
	for _, line := range []string{"offered", "served", "refused"} {
		b.until(fmt.Sprintf(`document.querySelector("[data-part=%s-line]").getBBox().height > 0`, line))
	}
	if focused := b.eval("document.activeElement.id"); focused != "networks-on" {
		t.Errorf("redrawing moved the focus to %q", focused)
	}

	t.Log("shadowing")
	for _, label := range []string{"Shadow address of http", "Shadow all of http"} {
		b.tabTo(fmt.Sprintf("[aria-label=%q]", label))
		b.press(" ")
		b.sees("#notice", "is on")
		s.answers(t, 1, http.StatusOK)
		b.press(" ")
		b.sees("#notice", "is off")
		s.answers(t, 1, http.StatusTooManyRequests)
	}

	t.Log("resetting a key")
	b.tabTo("#lookup [name=client]")
	b.press("127.0.0.1\r")
	b.sees("#standings", "0 of 5 left")
	b.press("\t\r")
	b.sees("#standings", "5 of 5 left")
	s.answers(t, 1, http.StatusOK)

	t.Log("braking")
	b.tabTo("#brake [value=drain]")
	b.press(kb.ArrowRight + "\t" + markup + "\r")
	b.sees("#confirm", "Stop everybody now?")
	b.press("\t\r")
	b.sees("#alarm", "(stop-now). oncall: "+markup)
	s.answers(t, 1, http.StatusServiceUnavailable)
	b.tabTo("#reload")
	b.press("\r")
	b.sees("#notice", "oncall broke "+markup)
	s.misedited.Store(true)
	b.sees("#reload-error", "Still in force: what was loaded at")
	b.sees("#reload-error", "weir.yaml:3: "+markup)
	if images := b.eval("document.images.length"); images != "0" {
		t.Errorf("text became %s images", images)
	}
	b.tabTo("#engaged button")
	b.press("\rall clear\r")
	b.sees("#brake-state", "released")
	if audit := s.brake.Audit(); len(audit) != 2 || audit[1].Actor != "oncall" || audit[1].Reason != "all clear" {
		t.Errorf("the audit trail is %v", audit)
	}

	t.Log("denying the noisiest network")
	b.tabTo("#networks button")
	b.press("\r\r")
	b.sees("#lists", "127.0.0.0/24")
	s.answers(t, 1, http.StatusForbidden)
	b.tabTo("#lists button")
	b.press("\r")
	b.sees("#notice", "no longer denied")
	b.sees("#changes", "deny list of http: added 127.0.0.0/24")
	b.sees("#changes", "deny list of http: removed 127.0.0.0/24")
	if _, d := s.gate.Admit(admission.Request{Addr: netip.MustParseAddr("127.0.0.2")}); !d.Admitted() {
		t.Errorf("still refused: %v", d.Reason)
	}

	t.Log("on a phone, light and dark")
	b.fitsFrom320()
	for scheme, brightness := range map[string]string{"light": "> 200", "dark": "< 50"} {
		media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
		if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, media); err != nil {
			t.Fatal(err)
		}
		b.until(`getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] ` + brightness)
	}

	t.Log("losing the server")
	s.down.Store(true)
	b.sees("#link", "stale")
	s.down.Store(false)
	b.sees("#link", "live")
}

func TestAnotherSiteGetsNowhere(t *testing.T) {
	s, b := newSite(t), newTab(t)
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<!doctype html><a href="`+s.internal.URL+`/ops/">runbook</a>`)
	}))
	defer other.Close()
	b.do(chromedp.Navigate(strings.Replace(other.URL, "127.0.0.1", "other.test", 1)))

	// Even a page that knows the token cannot use it.
	for _, mode := range []string{"cors", "no-cors"} {
		b.eval(fmt.Sprintf(`fetch(%q, {method: "POST", mode: %q, headers: {Authorization: %q}, body: '{"actor":"x","on":true}'}).catch(() => {})`,
			s.internal.URL+"/ops/api/v1/shadow", mode, "Bearer "+secret))
	}
	var refused uint64
	for _, route := range s.adminGate.Stats().Routes {
		if route.Name == "cross-site" {
			refused = route.Refused[admission.Denied]
		}
	}
	if s.gate.Stats().Shadow || refused != 2 {
		t.Errorf("shadow is %t after %d cross-site refusals, want false and 2", s.gate.Stats().Shadow, refused)
	}

	if _, err := chromedp.RunResponse(b.ctx, chromedp.KeyEvent("\t\r")); err != nil { // follows the link
		t.Fatal(err)
	}
	b.sees("#sign-in", "Token")

	b.do(chromedp.Navigate(strings.Replace(s.internal.URL, "127.0.0.1", "rebound.test", 1) + "/ops/"))
	b.sees("body", "unknown host name")
}
