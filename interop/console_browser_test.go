package interop

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/millrace-io/millrace/interop/harness"
)

// browser is a tab of headless Chromium. Anything that a page logs, throws or has
// blocked fails the test.
type browser struct {
	t    *testing.T
	ctx  context.Context
	base string
}

func newBrowser(t *testing.T, address string) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(harness.Require(t, "chromium", "chromium")), chromedp.DisableGPU, chromedp.StartTimeout(harness.Patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	b := &browser{t, ctx, "http://" + address + "/"}
	b.do(chromedp.EmulateViewport(1360, 900))

	listening, deafen := context.WithCancel(ctx)
	messages, done := chromedp.Console(listening), make(chan struct{})
	go func() {
		defer close(done)
		for message, err := range messages {
			if err == nil {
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
	if b.eval("location.protocol") != "http:" {
		b.do(chromedp.Navigate(b.base + "#/" + page))
	} else {
		b.eval(fmt.Sprintf("(document.querySelector('main').replaceChildren(), location.hash = %q)", "#/"+page))
	}
	b.shows("main", texts...)
}

// shows waits until the elements that a selector picks hold each text.
func (b *browser) shows(selector string, texts ...string) {
	b.t.Helper()
	harness.Eventually(b.t, func() error {
		shown := b.eval(fmt.Sprintf("[...document.querySelectorAll(%q)].map(e => e.textContent).join('|')", selector))
		for _, text := range texts {
			if !strings.Contains(shown, text) {
				return fmt.Errorf("%s lacks %q in %.3000q", selector, text, shown)
			}
		}
		return nil
	})
}

// shoot saves the page, light and dark, if INTEROP_SCREENSHOTS names a directory.
func (b *browser) shoot(name string) {
	b.t.Helper()
	dir := os.Getenv("INTEROP_SCREENSHOTS")
	if dir == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
		if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, media); err != nil {
			b.t.Fatal(err)
		}
		png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name+"-"+scheme+".png"), png, 0o644)
		}
		if err != nil {
			b.t.Fatal(err)
		}
	}
}
