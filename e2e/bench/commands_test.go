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
	heading("files in the tree", "`up` to ready, ms", "save to new answer, ms", "build and start by hand, ms",
		"whdev adds, ms")
	server := h.NewUserOnBareServer(b)
	for _, files := range []int{0, 5_000, 50_000} {
		u := server.Colleague()
		u.Example("go")
		for i := range files {
			path := filepath.Join(u.Dir, fmt.Sprint("a", i/1000), fmt.Sprint("b", i/20), fmt.Sprint(i, ".txt"))
			u.Must(os.MkdirAll(filepath.Dir(path), 0o700))
			u.Must(os.WriteFile(path, []byte(strings.Repeat(path, 40)), 0o600))
		}
		byHand := server.Colleague()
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
			script := fmt.Sprintf(`go build -ldflags='-s -w' -o app main.go
WHDEV_PORT=%s ./app >/dev/null 2>&1 &
for i in $(seq 500); do socat -u /dev/null TCP:127.0.0.1:%[1]s 2>/dev/null && break; done
kill $!`, port)
			theirs = append(theirs, milliseconds(func() { byHand.Shell(script) }))
			word = next
		}
		up.Stop()
		added := fmt.Sprintf("%.0f", ours.median()-theirs.median())
		row(fmt.Sprint(files+2), fmt.Sprintf("%.0f", ready), ours.String(), theirs.String(), added)
	}
}

// atTwoSizes prints a row for a command at its usual size, and at ten times that.
func atTwoSizes(command, unit string, usual int, measure func(size int) samples) {
	cells := []string{command}
	for _, size := range []int{usual, 10 * usual} {
		cells = append(cells, fmt.Sprint(size, " ", unit), measure(size).String())
	}
	row(cells...)
}

func BenchmarkCommands(b *testing.B) {
	heading("command", "usual size", "ms", "large", "ms")
	u := h.NewUserOnBareServer(b)
	to, _ := startWebhook(u)
	measureManifests(u, to)
	measureLargeObjects(u, to)
	atTwoSizes("`up`, then a list at another version", "objects", 100, func(size int) samples {
		return conversions(u, size)
	})
	measureInstalled(u)
}

func manyWebhooks(count int) string {
	var text strings.Builder
	for i := range count {
		kind := []string{"Mutating", "Validating"}[i%2]
		hook := h.Hook(fmt.Sprint("w", i), h.Rules("", "pods", "CREATE"))
		text.WriteString(h.Configuration(kind, fmt.Sprint("c", i), hook))
	}
	return text.String()
}

func manyCRDs(kilobytes int) string {
	described := "{type: string, description: " + strings.Repeat("a few words ", 300) + "}"
	var text strings.Builder
	for i := 0; text.Len() < kilobytes<<10; i++ {
		crd := h.CRD(fmt.Sprintf("g%d.example.com", i), "{strategy: None}")
		text.WriteString(strings.ReplaceAll(crd, "{type: string}", described))
	}
	return text.String()
}

func measureManifests(u *h.User, to string) {
	atTwoSizes("`up` to ready", "webhooks", 20, func(size int) (s samples) {
		u.Write("many.yaml", manyWebhooks(size))
		for range rounds {
			var up *h.Up
			s = append(s, milliseconds(func() { up = u.Up("-f", "many.yaml", "--to", to) }))
			up.Stop()
		}
		return s
	})
	atTwoSizes("`doctor -f`", "webhooks", 20, func(size int) samples {
		u.Write("many.yaml", manyWebhooks(size))
		return timed(func() { u.Run(0, "doctor", "-f", "many.yaml") })
	})
	atTwoSizes("`doctor -f`", "KB of CRDs", 500, func(size int) samples {
		u.Write("crds.yaml", manyCRDs(size))
		return timed(func() { u.Run(1, "doctor", "-f", "crds.yaml") }) // they have no webhook
	})
}

func measureLargeObjects(u *h.User, to string) {
	random := rand.New(rand.NewPCG(1, 2))
	atTwoSizes("`check`", "KB pod", 10, func(size int) samples {
		u.Write("pod.json", string(jsondoc.Encode(pod(random, size<<10))))
		return timed(func() { u.Run(1, "check", "-f", "pod.json", "--path", "/", "--to", to) })
	})
	atTwoSizes("a call, direct", "KB object", 300, func(size int) (s samples) {
		up, through := startWhdev(u, to)
		defer up.Stop()
		for range rounds {
			s = append(s, drive{Calls: 1, Callers: 1, Size: size << 10}.at(u, through).Milliseconds[0])
			time.Sleep(time.Second)
		}
		return s
	})
	atTwoSizes("`show`", "KB object", 300, func(size int) samples {
		up, through := startWhdev(u, to)
		drive{Calls: 1, Callers: 1, Size: size << 10}.at(u, through)
		up.Stop()
		return timed(func() { u.Run(0, "show", "last") })
	})
}

func measureInstalled(u *h.User) {
	good := u.Trusted("127.0.0.1", h.Handler(h.Exchange.Allow))
	installed := 0
	atTwoSizes("`doctor`, a tenth of them dead", "configurations", 10, func(size int) samples {
		for ; installed < size; installed++ {
			clientConfig := good.ClientConfig(fmt.Sprint("/", installed))
			if installed%10 == 9 {
				clientConfig = fmt.Sprintf("clientConfig: {service: {name: gone, namespace: gone%d}}", installed)
			}
			name := fmt.Sprint("w", installed)
			hook := h.Hook(name, clientConfig, "objectSelector: {matchLabels: {to: "+name+"}}")
			u.Install(h.Configuration("Validating", fmt.Sprint("c", installed), hook))
		}
		return timed(func() { u.Run(1, "doctor") })
	})
	why := timed(func() { u.Pipe(h.ConfigMap("a"), 0, "why", "-f", "-") })
	row("`why`", "", "", "100 configurations", why.String())
	status := timed(func() { u.Run(0, "status") })
	row("`status`", "", "", "100 configurations", status.String())
}

func conversions(u *h.User, objects int) (s samples) {
	group := fmt.Sprintf("n%d.example.com", objects)
	u.Install(h.CRD(group, "{strategy: None}"))
	u.Write("crd.yaml", h.CRD(group, h.ScaffoldConversion))
	for i := range objects {
		u.Must(u.Create(h.Thing(group, "v1", fmt.Sprint("thing-", i))).Err)
	}
	to := u.Webhook(h.Exchange.ConvertUnchanged)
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
