package browser

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/weir/weir/internal/testkit/testprog"
)

// A tab is a page in a browser of its own.
type tab struct {
	*testing.T
	ctx context.Context
}

func newTab(t *testing.T) *tab {
	t.Helper()
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(testprog.Find(t, "chromium", "chromium-browser", "google-chrome")),
		chromedp.Headless, chromedp.DisableGPU, chromedp.NoFirstRun, chromedp.WindowSize(1280, 1200),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		// Names under .test lead to loopback, and no other name resolves.
		chromedp.Flag("host-resolver-rules", "MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	}
	for _, flag := range []string{
		"disable-quic", "disable-background-networking", "disable-component-update", "disable-sync",
		"disable-dev-shm-usage", "no-proxy-server",
		"ignore-certificate-errors", // of the TLS proxy on loopback
	} {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, expire := context.WithTimeout(context.Background(), 5*time.Minute)
	ctx, quit := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(func() {
		closeTab()
		quit()
		expire()
	})
	b := &tab{t, ctx}
	b.do(chromedp.Navigate("about:blank"))
	return b
}

// forbidFaults fails the test on an exception or a breach of the content
// security policy. A request that is refused is not a fault of the page.
func (b *tab) forbidFaults() {
	ctx, stop := context.WithCancel(b.ctx)
	messages, done := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(done)
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.IsException() || m.Type == chromedp.ConsoleError && m.Source != "network" {
				b.Errorf("the console says %v", m)
			}
		}
	}()
	b.Cleanup(func() {
		stop()
		<-done
	})
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.Fatal(err)
	}
}

func (b *tab) eval(expression string) string {
	b.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("Promise.resolve("+expression+").then(String)", chromedp.EvalAwaitPromise))
	if err != nil {
		b.Fatalf("%s: %v", expression, err)
	}
	return value
}

// until waits for a condition in the page to hold.
func (b *tab) until(condition string) {
	b.Helper()
	for deadline := time.Now().Add(30 * time.Second); b.eval(condition) != "true"; time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("never true: %s\nthe page says:\n%s", condition, b.eval("document.body.innerText"))
		}
	}
}

// sees waits for an element to be visible with the text in it.
func (b *tab) sees(selector, text string) {
	b.Helper()
	b.until(fmt.Sprintf("[...document.querySelectorAll(%q)].some((e) => e.checkVisibility() && e.textContent.includes(%q))", selector, text))
}

// press sends keys to whatever has the focus.
func (b *tab) press(keys string) {
	b.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// tabTo reaches an element as a keyboard's user would.
func (b *tab) tabTo(selector string) {
	b.Helper()
	for range 100 {
		if b.eval(fmt.Sprintf("document.activeElement.matches(%q)", selector)) == "true" {
			return
		}
		b.press("\t")
	}
	b.Fatalf("the Tab key never reaches %s", selector)
}

func (b *tab) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *tab) signIn(base string) {
	b.Helper()
	b.do(chromedp.Navigate(base + "/ops/"))
	b.fill("#sign-in [name=actor]", "oncall\t"+secret+"\r")
	b.sees("#link", "live")
}

// fill types into an emptied field.
func (b *tab) fill(selector, keys string) {
	b.Helper()
	b.until(fmt.Sprintf(`((e) => (e.value = "", e.focus(), document.activeElement === e))(document.querySelector(%q))`, selector))
	b.press(keys)
}

func (b *tab) click(selector string) {
	b.Helper()
	b.clickTimes(selector, 1)
}

// doubleClick clicks twice in one place, whatever is there by the second time.
func (b *tab) doubleClick(selector string) {
	b.Helper()
	b.clickTimes(selector, 2)
}

func (b *tab) clickTimes(selector string, times int64) {
	b.Helper()
	b.sees(selector, "")
	var x, y float64
	_, err := fmt.Sscanf(b.eval(fmt.Sprintf(`((e) => {
		document.querySelector("#notice").click(); // it may cover the element
		e.scrollIntoView({block: "center"});
		const box = e.getBoundingClientRect();
		return [box.x + box.width / 2, box.y + box.height / 2];
	})(document.querySelector(%q))`, selector)), "%g,%g", &x, &y)
	b.must(err)
	for n := range times {
		if n > 0 { // the worst moment: the page has redrawn itself
			b.sees("#notice:not(:empty)", "")
		}
		for _, kind := range []input.DispatchMouseEventType{"mousePressed", "mouseReleased"} {
			_, err := chromedp.Call(b.ctx, input.DispatchMouseEvent, input.DispatchMouseEventParams{Type: kind, X: x, Y: y, Button: "left", ClickCount: n + 1})
			b.must(err)
		}
	}
}

func (b *tab) inView(selector string) {
	b.Helper()
	b.until(fmt.Sprintf("((box) => box.top >= 0 && box.bottom <= innerHeight && box.right <= innerWidth)(document.querySelector(%q).getBoundingClientRect())", selector))
}

// fitsFrom320 checks that nothing leaves the page or its card, at the widths where the
// layout changes. It ends at the narrowest.
func (b *tab) fitsFrom320() {
	b.Helper()
	for _, width := range []int64{1000, 641, 390, 320} {
		b.do(chromedp.EmulateViewport(width, 740))
		b.until(fmt.Sprintf(`document.documentElement.scrollWidth <= %d &&
			[...document.querySelectorAll(".card, .scroll")].every((e) => e.scrollWidth <= e.clientWidth)`, width))
	}
}
