//go:build bench

package bench

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
)

func BenchmarkReload(b *testing.B) {
	heading("files in the tree", "`up` to ready, ms", "save to new answer, ms", "build and start by hand, ms", "whdev adds, ms")
	server := bareServer(b)
	for _, files := range []int{0, 5_000, 50_000} {
		u := h.NewUserOn(b, server.Kubeconfig)
		u.Example("go")
		for i := range files {
			path := filepath.Join(u.Dir, fmt.Sprint("a", i/1000), fmt.Sprint("b", i/20), fmt.Sprint(i, ".txt"))
			u.Must(os.MkdirAll(filepath.Dir(path), 0o700))
			u.Must(os.WriteFile(path, []byte(strings.Repeat(path, 40)), 0o600))
		}
		byHand := h.NewUserOn(b, server.Kubeconfig)
		byHand.Example("go")
		byHand.Shell(byHand.Binary + " certs --cert-dir .; go build -ldflags='-s -w' -o app main.go")
		var up *h.Up
		ready := milliseconds(func() { up = u.Up("--to", u.FreePort()) })
		var ours, theirs samples
		word := "unknown"
		for range 2 * rounds {
			next := fmt.Sprint("w", rand.Uint64())
			ours = append(ours, milliseconds(func() {
				u.Edit("main.go", `"`+word+`"`, `"`+next+`"`)
				up.Await("reloaded in")
				u.Contains(u.Try(h.Pod("a", "")).String(), next)
			}))
			byHand.Write("main.go", strings.ReplaceAll(u.Read("main.go"), next, next+"x"))
			port := u.FreePort()
			theirs = append(theirs, milliseconds(func() {
				byHand.Shell("go build -ldflags='-s -w' -o app main.go; WHDEV_PORT=" + port + " ./app >/dev/null 2>&1 & " +
					"for i in $(seq 500); do socat -u /dev/null TCP:127.0.0.1:" + port + " 2>/dev/null && break; done; kill $!")
			}))
			word = next
		}
		up.Stop()
		row(fmt.Sprint(files+2), fmt.Sprintf("%.0f", ready), ours.String(), theirs.String(), fmt.Sprintf("%.0f", ours.median()-theirs.median()))
	}
}

func BenchmarkCommands(b *testing.B) {
	heading("command", "usual size", "ms", "large", "ms")
	u := bareServer(b)
	to, _ := startWebhook(u)
	both := func(command, unit string, usual int, measure func(size int) samples) {
		row(command, fmt.Sprint(usual, " ", unit), measure(usual).String(), fmt.Sprint(10*usual, " ", unit), measure(10*usual).String())
	}
	manifest := func(webhooks int) {
		var text strings.Builder
		for i := range webhooks {
			text.WriteString(h.Configuration([]string{"Mutating", "Validating"}[i%2], fmt.Sprint("c", i), h.Hook(fmt.Sprint("w", i), h.Rules("", "pods", "CREATE"))))
		}
		u.Write("many.yaml", text.String())
	}
	both("`up` to ready", "webhooks", 20, func(size int) (s samples) {
		manifest(size)
		for range rounds {
			var up *h.Up
			s = append(s, milliseconds(func() { up = u.Up("-f", "many.yaml", "--to", to) }))
			up.Stop()
		}
		return s
	})
	both("`doctor -f`", "webhooks", 20, func(size int) samples { manifest(size); return timed(func() { u.Run(0, "doctor", "-f", "many.yaml") }) })
	both("`doctor -f`", "KB of CRDs", 500, func(size int) samples {
		var text strings.Builder
		for i := 0; text.Len() < size<<10; i++ {
			text.WriteString(strings.ReplaceAll(h.CRD(fmt.Sprintf("g%d.example.com", i), "{strategy: None}"), "{type: string}", "{type: string, description: "+strings.Repeat("a few words ", 300)+"}"))
		}
		u.Write("crds.yaml", text.String())
		return timed(func() { u.Run(0, "doctor", "-f", "crds.yaml") })
	})
	random := rand.New(rand.NewPCG(1, 2))
	both("`check`", "KB pod", 10, func(size int) samples {
		u.Write("pod.json", string(jsondoc.Encode(pod(random, size<<10))))
		return timed(func() { u.Run(1, "check", "-f", "pod.json", "--path", "/", "--to", to) })
	})
	both("a call, direct", "KB object", 300, func(size int) (s samples) {
		up, through := startWhdev(u, to)
		defer up.Stop()
		for range rounds {
			s = append(s, drive{Calls: 1, Callers: 1, Size: size << 10}.at(u, through).Milliseconds[0])
			time.Sleep(time.Second)
		}
		return s
	})
	both("`show`", "KB object", 300, func(size int) samples {
		up, through := startWhdev(u, to)
		drive{Calls: 1, Callers: 1, Size: size << 10}.at(u, through)
		up.Stop()
		return timed(func() { u.Run(0, "show", "last") })
	})
	both("`up`, then a list at another version", "objects", 100, func(size int) samples { return conversions(u, size) })
	good, installed := u.Trusted("127.0.0.1", h.Handler(h.Exchange.Allow)), 0
	install := func(size int) {
		for ; installed < size; installed++ {
			config := good.ClientConfig(fmt.Sprint("/", installed))
			if installed%10 == 9 {
				config = fmt.Sprintf("clientConfig: {service: {name: gone, namespace: gone%d}}", installed)
			}
			u.Install(h.Configuration("Validating", fmt.Sprint("c", installed), h.Hook(fmt.Sprint("w", installed), config, fmt.Sprintf("objectSelector: {matchLabels: {to: w%d}}", installed))))
		}
	}
	both("`doctor`, a tenth of them dead", "configurations", 10, func(size int) samples { install(size); return timed(func() { u.Run(1, "doctor") }) })
	row("`why`", "", "", "100 configurations", timed(func() { u.Pipe(h.ConfigMap("a"), 0, "why", "-f", "-") }).String())
	row("`status`", "", "", "100 configurations", timed(func() { u.Run(0, "status") }).String())
}

func conversions(u *h.User, objects int) (s samples) {
	group := fmt.Sprintf("n%d.example.com", objects)
	u.Install(h.CRD(group, "{strategy: None}"))
	u.Write("crd.yaml", h.CRD(group, h.ScaffoldConversion))
	for i := range objects {
		u.Must(u.Create(h.Thing(group, "v1", fmt.Sprint("thing-", i))).Err)
	}
	to := u.Webhook(func(e h.Exchange) { e.Convert(func(jsondoc.Object) {}) })
	for range rounds {
		var up *h.Up
		s = append(s, milliseconds(func() {
			up = u.Up("-f", "crd.yaml", "--to", to)
			u.Eventually("the list", func() error { return u.Get("/apis/" + group + "/v2/things").Err })
		}))
		up.Stop()
	}
	return s
}
