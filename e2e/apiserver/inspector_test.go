package apiserver

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/launcher"
	"github.com/go-rod/rod/lib/proto"

	h "github.com/whdev/whdev/e2e/harness"
)

// page fails the test where rod would panic, and keeps screenshots in
// WHDEV_TEST_SCREENSHOTS if that names a directory.
type page struct {
	*rod.Page
	u *h.User
}

func openPage(u *h.User, address string) page {
	u.Helper()
	program, found := launcher.LookPath()
	if !found {
		u.Missing("Chromium or Chrome")
	}
	chromium := launcher.New().Bin(program).Leakless(false).NoSandbox(os.Getuid() == 0).
		Set("disable-gpu").Set("disable-quic").Set("disable-component-update").
		Set("host-resolver-rules", "MAP * ~NOTFOUND , EXCLUDE 127.0.0.1")
	control, err := chromium.Launch()
	u.Must(err)
	u.Cleanup(func() {
		chromium.Kill()
		chromium.Cleanup()
	})

	fail := func(problem any) { u.Fatal(problem) }
	browser := rod.New().ControlURL(control).NoDefaultDevice().WithPanic(fail).MustConnect()
	p := page{Page: browser.MustPage().Timeout(2 * h.WaitLimit), u: u}
	go p.EachEvent(func(e *proto.RuntimeExceptionThrown) {
		u.Errorf("the page threw: %s", e.ExceptionDetails.Exception.Description)
	})()
	p.MustSetViewport(1280, 760, 1, false).MustNavigate(address)
	return p
}

func (p page) shows(selector string, parts ...string) {
	p.u.Helper()
	p.u.Within(20*time.Second, selector+" has its text", func() error {
		return h.Has(p.MustEval(`(s) => document.querySelector(s)?.innerText ?? ""`, selector).Str(), parts...)
	})
}

func (p page) keep(name string) {
	if dir := os.Getenv("WHDEV_TEST_SCREENSHOTS"); dir != "" {
		p.MustScreenshot(filepath.Join(dir, name+".png"))
	}
}

func TestInspector(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	var label atomic.Pointer[string]
	label.Store(new("old"))
	const markup = `<img src=x onerror="document.title='hacked'">`
	to := u.Webhook(func(e h.Exchange) {
		switch e.Name {
		case "denied":
			e.Deny(markup)
		case "broken":
			e.Patch(h.Add("/metadata/annotations/a", `"b"`))
		default:
			e.SetLabel("by", *label.Load())
		}
	})
	up := u.Up("--mutate", "configmaps=/mutate", "--timeout", "--to", to)
	p := openPage(u, up.Ready.UI)
	p.shows("#empty", "No calls yet", "kubectl create configmap")
	p.shows("#facts", "direct", "connected", u.Namespace)
	p.keep("empty")
	for _, name := range []string{"first", "denied", "broken"} {
		u.Create(h.ConfigMap(name))
	}
	p.shows("#count", "3 calls")
	p.MustElement("#list").MustFocus()
	p.Keyboard.MustType(input.Home)
	p.shows("#detail", "patch-missing-parent", "fails the request")
	p.Keyboard.MustType(input.KeyJ)
	p.shows("#detail", markup)
	p.Keyboard.MustType(input.KeyJ)
	p.shows("#detail .diff", "by: old")

	label.Store(new("new"))
	p.Keyboard.MustType(input.KeyR)
	p.shows(".replayed", "with another result", "by: old", "by: new")
	p.keep("replay")
	p.Keyboard.MustType(input.KeyE)
	p.MustElement("#work textarea").MustEval(`() => { this.value = this.value.replaceAll("first", "denied") }`)
	p.MustElement("#send").MustClick()
	p.shows(".replayed", "patched → denied")
	p.MustElement("#curl").MustClick()
	p.shows("#work", "curl -sS -k")

	p.MustElement("#search").MustInput("missing-parent")
	p.shows("#count", "1 of 3")
	p.MustElement("#hold").MustClick()
	p.MustElement("#controls.active")
	answered := make(chan h.Answer)
	go func() { answered <- u.Create(h.ConfigMap("held")) }()
	p.shows("#held", "/held", "s left")
	p.keep("held")
	p.MustElement("#held textarea").MustEval(`() => { this.value = this.value.replace("new", "hand") }`)
	p.MustElement("#held .send").MustClick()
	u.Contains((<-answered).String(), `"by":"hand"`)
	p.MustElement("#hold").MustClick()
	p.MustElement("#fault").MustSelect("deny")
	u.Eventually("the fault is on", func() error {
		return u.Try(h.ConfigMap("a")).Has("on purpose")
	})

	dark := []*proto.EmulationMediaFeature{{Name: "prefers-color-scheme", Value: "dark"}}
	u.Must(proto.EmulationSetEmulatedMedia{Features: dark}.Call(p))
	p.MustSetViewport(400, 800, 1, false)
	p.keep("narrow-dark")
	u.Equal(p.MustInfo().Title, "whdev") // the markup in a denial has not run
	if p.MustEval(`() => document.documentElement.scrollWidth > innerWidth`).Bool() {
		t.Error("the page is wider than a narrow window")
	}
	up.Stop()
	p.shows("#problem", "whdev has ended")
}

func TestInspectorWithTenThousandCalls(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	up := u.Up("--validate", "configmaps=/", "--to", u.Webhook(h.Exchange.Allow))
	u.Must(u.Create(h.ConfigMap("name-1-x")).Err)
	up.CallFor("name-1-x")
	up.Stop()
	var calls strings.Builder
	line := u.Run(0, "logs", "-o", "json").Stdout
	for id := 1; id <= 10_000; id++ {
		renumbered := strings.ReplaceAll(line, `"id":1,`, fmt.Sprintf(`"id":%d,`, id))
		calls.WriteString(strings.ReplaceAll(renumbered, "name-1-x", fmt.Sprintf("name-%d-x", id)))
	}
	u.Write("calls", calls.String())
	u.Shell(`cp calls "$WHDEV_STATE_DIR"/runs/*/calls-*.jsonl`)
	p := openPage(u, u.Start("ui").Await("http://"))
	p.shows("#count", "10000 calls")
	if rows := len(p.MustElements(".row")); rows > 40 {
		t.Errorf("%d rows are in the document", rows)
	}
	p.MustElement("#search").MustInput("name-7777-")
	p.shows("#rows", "name-7777-")
	p.MustElement("#call-7777").MustClick()
	p.shows("#detail", "7777 CREATE")
}

func TestInspectorLetsNobodyElseIn(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	address, err := url.Parse(u.Up("--validate", "secrets=/", "--to", u.FreePort()).Ready.UI)
	u.Must(err)
	for _, test := range []struct {
		path, host, origin string
		want               int
	}{
		{address.Path + "api/state", address.Host, "", http.StatusOK},
		{"/api/state", address.Host, "", http.StatusForbidden},
		{"/", address.Host, "", http.StatusForbidden},
		{address.Path + "api/state", "rebound.example.com:" + address.Port(), "", http.StatusForbidden},
		{address.Path + "api/state", address.Host, "http://other.example.com", http.StatusForbidden},
		{address.Path + "api/runs/nosuch/calls", address.Host, "", http.StatusNotFound},
	} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address.Host+test.path, nil)
		u.Must(err)
		request.Host = test.host
		if test.origin != "" {
			request.Header.Set("Origin", test.origin)
		}
		response, err := http.DefaultClient.Do(request)
		u.Must(err)
		u.Must(response.Body.Close())
		u.Contains(response.Header.Get("Content-Security-Policy"), "default-src 'none'")
		if response.StatusCode != test.want {
			t.Errorf("%+v: got %d", test, response.StatusCode)
		}
	}
}
