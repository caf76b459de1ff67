//go:build bench

package bench

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/kube"
)

const (
	remoteRoundTrip = 40 * time.Millisecond
	remoteRate      = 20_000_000
	small, large    = 2 << 10, 200 << 10
)

// versus interleaves two peers' rounds, and prints the medians and the 99th percentiles.
func versus(name string, round func(peer int) []float64) {
	var medians, tails [2]samples
	for i := range 2 * rounds {
		peer := (i + i/2) % 2
		took := round(peer)
		medians[peer] = append(medians[peer], quantile(took, 0.5))
		tails[peer] = append(tails[peer], quantile(took, 0.99))
	}
	ratio := fmt.Sprintf("%.2fx", medians[1].median()/medians[0].median())
	row(name, medians[0].String(), medians[1].String(), ratio, tails[0].String(), tails[1].String())
}

func BenchmarkTunnel(b *testing.B) {
	heading("case, in ms", "whdev", "ssh -R", "whdev is faster by", "whdev p99", "ssh -R p99")
	var perSecond [2]samples
	for _, where := range []string{"remote", "local"} {
		compareWithSSH(h.NewUser(b), where, &perSecond)
	}
	ratio := fmt.Sprintf("%.2fx", perSecond[0].median()/perSecond[1].median())
	row("local, 16 callers, calls a second", perSecond[0].String(), perSecond[1].String(), ratio, "", "")
}

// compareWithSSH prints the rows for one kind of link. PerSecond gets each peer's rate with many callers.
func compareWithSSH(u *h.User, where string, perSecond *[2]samples) {
	calls := 1000
	if where == "remote" {
		u.ThroughLink(remoteRoundTrip, remoteRate)
		calls = 40
	}
	to, ca := startWebhook(u)
	up, ours := startWhdev(u, to)
	row(where+", one round trip to the API server", roundTrip(u).String(), "", "", "", "")
	peers := []endpoint{ours, startSSH(u, to, ca)}
	compare := func(name string, d drive) {
		d.Callers = max(d.Callers, 1)
		versus(where+", "+name, func(peer int) []float64 {
			r := d.at(u, peers[peer])
			if d.Callers > 1 {
				perSecond[peer] = append(perSecond[peer], r.PerSecond)
			}
			time.Sleep(time.Second / 4) // no round pays for the one before
			return r.Milliseconds
		})
	}

	compare("warm", drive{Calls: calls, Size: small})
	compare("new connection", drive{Calls: min(calls/5, 20), Size: small, Fresh: true})
	compare("200 KB pod", drive{Calls: calls / 5, Size: large})
	if where == "remote" {
		compare("200 KB of random bytes", drive{Calls: calls / 5, Size: large, Random: true})
		compare("warm, while 200 KB pods flow", drive{Calls: calls, Size: small, Beside: large})
	} else {
		compare("16 callers", drive{Calls: 8000, Callers: 16, Size: small})
	}
	versus(where+", through the API server", func(peer int) (took []float64) {
		pod := podVia([]string{"whdev", "ssh"}[peer])
		for range min(calls/2, 200) {
			took = append(took, milliseconds(func() { u.Must(u.Try(pod).Err) }))
		}
		return took
	})

	up.Stop()
	u.Lacks(up.Output(), "not recorded", "not saved")
	u.Delete(h.Mutating + "/" + u.Namespace)
}

// roundTrip is the least that any call over the user's link can take.
func roundTrip(u *h.User) (s samples) {
	client, err := kube.Connect(kube.Selection{Kubeconfig: u.Kubeconfig})
	u.Must(err)
	defer client.Close()
	for range rounds {
		s = append(s, timed(func() { u.Must(h.Do(client.Request(http.MethodGet, "/livez/ping")).Err) }).median())
	}
	return s
}

func BenchmarkLife(b *testing.B) {
	heading("case, in ms", "whdev", "beside", "that is", "ratio")
	line := func(name string, ours, theirs samples, what string) {
		row(name, ours.String(), theirs.String(), what, fmt.Sprintf("%.2f", ours.median()/theirs.median()))
	}
	u := h.NewUser(b)
	to, _ := startWebhook(u)
	cycle := func(u *h.User, ready, stopped *samples) {
		var up *h.Up
		*ready = append(*ready, milliseconds(func() {
			up = u.StartUp("--mutate", "pods=/", "--to", to)
			up.Await("is ready")
		}))
		*stopped = append(*stopped, milliseconds(func() {
			up.Stop()
			u.Must(u.Try(podVia("none")).Err)
		}))
		u.Eventually("it is gone", u.Leftovers)
	}
	var ready, stopped, bare samples
	cycle(u, new(samples), new(samples)) // the first may compile the relay
	for i := range rounds {
		cycle(u, &ready, &stopped)
		time.Sleep(time.Second) // kube-proxy syncs once a second at most
		bare = append(bare, milliseconds(func() { barePod(u, fmt.Sprint("bare", i)) }))
		time.Sleep(2 * time.Second)
	}
	line("`up` to verified ready, relay", ready, bare, "a bare pod answering through its Service")
	row("Ctrl-C to prompt and a working write, relay", stopped.String(), "", "", "")

	direct := h.NewUserOnBareServer(b)
	ready, stopped = nil, nil
	for range rounds {
		cycle(direct, &ready, &stopped)
	}
	row("`up` to verified ready, direct", ready.String(), "", "", "")
	row("Ctrl-C to prompt and a working write, direct", stopped.String(), "", "", "")
	to, ca := startWebhook(direct)
	_, through := startWhdev(direct, to)
	var calls [2]samples
	for i := range 2 * rounds {
		peer := []endpoint{through, {URL: sshURL(direct), Address: to, CA: ca}}[i%2]
		took := drive{Calls: 2000, Callers: 1, Size: small}.at(direct, peer).Milliseconds
		calls[i%2] = append(calls[i%2], quantile(took, 0.5))
	}
	line("a small call, direct", calls[0], calls[1], "the webhook called with nothing between")
	ourHelp := timed(func() { u.Shell(u.Binary + " --help") })
	kubectlHelp := timed(func() { u.Shell("kubectl --help") })
	line("`--help`", ourHelp, kubectlHelp, "kubectl --help")
}

func barePod(u *h.User, name string) {
	u.Must(u.Create(h.Service(name, "selector: {app: "+name+"}, ports: [{port: 443, targetPort: 8080}]")).Err)
	u.Must(u.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: %[1]s}}, spec: {
  terminationGracePeriodSeconds: 0,
  containers: [{name: a, image: 'busybox:1.37', command: [httpd, -f, -p, '8080']}]}}`, name)).Err)
	u.Shell(fmt.Sprintf(`%q node sh -c '
for i in $(seq 600); do
  socat -u /dev/null TCP:%s,connect-timeout=0.03 2>/dev/null && exit
  sleep 0.02
done
exit 1'`,
		filepath.Join(h.Root(), "hack", "cluster"), clusterIP(u, u.Namespace, name)))
}

func residentMB(status string) string {
	kilobytes, _ := strconv.Atoi(regexp.MustCompile(`VmRSS:\s+(\d+)`).FindStringSubmatch(status)[1])
	return fmt.Sprint(kilobytes / 1000)
}

func BenchmarkMemory(b *testing.B) {
	u := h.NewUser(b)
	to, _ := startWebhook(u)
	up, ours := startWhdev(u, to)
	heading("resident memory, in MB", "whdev", "its watchdog", "the relay")
	for done := 25_000; done <= 100_000; done += 25_000 {
		drive{Calls: 25_000, Callers: 8, Size: small}.at(u, ours)
		cells := []string{fmt.Sprintf("after %d,000 calls", done/1000)}
		for _, id := range []int{up.Process.Pid, up.Children(" watchdog")[0]} {
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", id))
			u.Must(err)
			cells = append(cells, residentMB(string(status)))
		}
		relay := "whdev-run-" + up.Ready.Run
		status := u.Shell("kubectl exec -n " + relay + " " + relay + " -- cat /proc/1/status")
		row(append(cells, residentMB(status))...)
	}
	up.Stop()
	heading("on those 100,000 calls", "ms")
	u.Lacks(up.Output(), "not recorded", "not saved", "make way")
	for _, command := range []string{"logs", "logs -o json", "logs --verdict failed", "show 50000", "show last"} {
		row("`"+command+"`", timed(func() { u.Shell(u.Binary + " " + command + " >/dev/null") }).String())
	}
}
