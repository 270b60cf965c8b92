package interop

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/millrace-io/millrace/interop/harness"
)

// browser is a tab of headless Chromium. Anything that a page logs, throws or has
// blocked fails the test.
type browser struct {
	t    *testing.T
	ctx  context.Context
	base string
	// failing is set once the test expects requests to fail.
	failing atomic.Bool
}

func newBrowser(t *testing.T, base string, more ...chromedp.ExecAllocatorOption) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(harness.Require(t, "chromium", "chromium")), chromedp.DisableGPU, chromedp.StartTimeout(harness.Patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(options, more...)...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	b := &browser{t: t, ctx: ctx, base: base}
	b.do(chromedp.EmulateViewport(1360, 900))

	listening, deafen := context.WithCancel(ctx)
	messages, done := chromedp.Console(listening), make(chan struct{})
	go func() {
		defer close(done)
		for message, err := range messages {
			if err == nil && (!b.failing.Load() || !strings.HasPrefix(message.Text, "Failed to load resource")) {
				t.Errorf("the browser's console has %s (%s:%d)", message, message.URL, message.Line+1)
			}
		}
	}()
	t.Cleanup(func() {
		deafen()
		<-done
	})
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// eval returns an expression's value as text.
func (b *browser) eval(expression string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	if err != nil {
		b.t.Fatalf("%s: %v", expression, err)
	}
	return text
}

// open loads the console once, and after that moves about as its links do.
func (b *browser) open(page string, texts ...string) {
	b.t.Helper()
	if b.eval("document.getElementById('live')") == "null" {
		b.do(chromedp.Navigate(b.base + "#/" + page))
	} else {
		b.eval(fmt.Sprintf("location.hash === %[1]q || (document.querySelector('main').replaceChildren(), location.hash = %[1]q)", "#/"+page))
	}
	b.shows("main", texts...)
}

// shows waits until the elements that a selector picks hold each text, or lack it after a "!".
func (b *browser) shows(selector string, texts ...string) {
	b.t.Helper()
	harness.Eventually(b.t, func() error {
		shown := b.eval(fmt.Sprintf("[...document.querySelectorAll(%q)].map(e => e.textContent).join('|')", selector))
		for _, text := range texts {
			if bare, absent := strings.CutPrefix(text, "!"); strings.Contains(shown, bare) == absent {
				return fmt.Errorf("%s: want %q in %.3000q", selector, text, shown)
			}
		}
		return nil
	})
}

// holds waits until an expression is true.
func (b *browser) holds(expression string) {
	b.t.Helper()
	harness.Eventually(b.t, func() error {
		if got := b.eval(expression); got != "true" {
			return fmt.Errorf("%s is %s", expression, got)
		}
		return nil
	})
}

// press sends each key as a keyboard does, to whatever has the focus.
func (b *browser) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// click presses the mouse on the middle of an element.
func (b *browser) click(selector string) {
	b.t.Helper()
	b.holds(fmt.Sprintf("document.querySelector(%q) !== null", selector))
	var x, y float64
	const middle = "(e => (e.scrollIntoView({block: 'nearest'}), e = e.getBoundingClientRect(), `${e.x + e.width / 2} ${e.y + e.height / 2}`))"
	if _, err := fmt.Sscan(b.eval(fmt.Sprintf("%s(document.querySelector(%q))", middle, selector)), &x, &y); err != nil {
		b.t.Fatal(err)
	}
	b.do(chromedp.MouseClickXY(x, y))
}

// tabTo reaches an element with the keyboard alone.
func (b *browser) tabTo(selector string) {
	b.t.Helper()
	for range 100 {
		if b.press(kb.Tab); b.eval(fmt.Sprintf("document.activeElement.matches(%q)", selector)) == "true" {
			return
		}
	}
	b.t.Fatalf("Tab does not reach %s", selector)
}

// shoot checks that the page fits a phone. If INTEROP_SCREENSHOTS names a directory, it
// saves the page there, wide and narrow, light and dark.
func (b *browser) shoot(name string) {
	b.t.Helper()
	for _, width := range []int64{360, 1360} {
		b.do(chromedp.EmulateViewport(width, 900))
		if over := b.eval("document.documentElement.scrollWidth > innerWidth"); over != "false" {
			b.t.Errorf("%s is wider than a screen of %d pixels", name, width)
		}
		if dir := os.Getenv("INTEROP_SCREENSHOTS"); dir != "" {
			b.save(filepath.Join(dir, fmt.Sprintf("%s-%d", name, width)))
		}
	}
}

func (b *browser) save(stem string) {
	b.t.Helper()
	for _, scheme := range []string{"dark", "light"} {
		media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
		if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, media); err != nil {
			b.t.Fatal(err)
		}
		png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		if err == nil {
			err = os.WriteFile(stem+"-"+scheme+".png", png, 0o644)
		}
		if err != nil {
			b.t.Fatal(err)
		}
	}
}
