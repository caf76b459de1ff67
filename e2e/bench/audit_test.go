//go:build bench

package bench

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
)

// auditRounds is below rounds, since one over 100,000 objects takes minutes.
const auditRounds = 3

func BenchmarkAudit(b *testing.B) {
	heading("ConfigMaps of 1 KB", "command", "s", "its own CPU, s", "peak RSS, MB")
	u := h.NewUserOnBareServer(b)
	u.Need("kubectl")
	to := u.Webhook(func(e h.Exchange) {
		switch e.Path {
		case "/patch":
			e.SetLabel("by", "laptop")
		case "/deny":
			e.Deny(fmt.Sprint("it breaks rule ", rand.Uint64()))
		default:
			e.Allow()
		}
	})
	audit := func(flag, path string) []string {
		return []string{u.Binary, "audit", "--to", to, flag, "configmaps=" + path}
	}
	commands := []struct {
		name   string
		status int
		argv   []string
	}{
		{"`kubectl get -o json`", 0, []string{"kubectl", "get", "configmaps", "-o", "json"}},
		{"`audit`, all allowed", 0, audit("--validate", "/allow")},
		{"`audit`, all changed", 0, audit("--mutate", "/patch")},
		{"`audit`, each denied in other words", 1, audit("--validate", "/deny")},
	}

	loaded := 0
	for _, size := range []int{10_000, 100_000} {
		loadConfigMaps(u, loaded, size)
		loaded = size
		seconds := make([]samples, len(commands))
		cpu := make([]samples, len(commands))
		megabytes := make([]samples, len(commands))
		for range auditRounds {
			for i, c := range commands {
				took, used, peak := timeAndPeak(u, c.status, c.argv)
				seconds[i] = append(seconds[i], took)
				cpu[i] = append(cpu[i], used)
				megabytes[i] = append(megabytes[i], peak)
			}
		}
		for i, c := range commands {
			row(fmt.Sprint(size), c.name, seconds[i].String(), cpu[i].String(), megabytes[i].String())
		}
	}
}

func loadConfigMaps(u *h.User, from, to int) {
	random := rand.New(rand.NewPCG(uint64(from), 1))
	var creating errgroup.Group
	creating.SetLimit(32)
	for i := from; i < to; i++ {
		var text strings.Builder
		for text.Len() < 700 {
			fmt.Fprintf(&text, "%s.%s: %x\n", word(random), word(random), random.Uint32())
		}
		body := jsondoc.Encode(object{
			"metadata": object{"name": fmt.Sprint(word(random), "-", i), "labels": object{"app": word(random)}},
			"data":     object{"app.yaml": text.String()},
		})
		creating.Go(func() error {
			return u.Admin.Request(http.MethodPost, u.In("configmaps")).Body(body).Do(u.Context()).Error()
		})
	}
	u.Must(creating.Wait())
}

var highWaterMark = regexp.MustCompile(`VmHWM:\s+(\d+)`)

// timeAndPeak reads the peak from /proc, since that of wait4 includes this process's own at the fork.
func timeAndPeak(u *h.User, status int, argv []string) (seconds, cpu, megabytes float64) {
	command := u.Command(u.Context(), argv[0], argv[1:]...)
	start := time.Now()
	u.Must(command.Start())
	statusFile := fmt.Sprintf("/proc/%d/status", command.Process.Pid)
	ended := make(chan error)
	go func() { ended <- command.Wait() }()
	look := time.Tick(20 * time.Millisecond)
	for {
		select {
		case <-ended:
			u.Equal(fmt.Sprint(argv, command.ProcessState.ExitCode()), fmt.Sprint(argv, status))
			used := command.ProcessState.UserTime() + command.ProcessState.SystemTime()
			return time.Since(start).Seconds(), used.Seconds(), megabytes
		case <-look:
			text, _ := os.ReadFile(statusFile) // it may have just ended
			if match := highWaterMark.FindSubmatch(text); match != nil {
				kilobytes, _ := strconv.ParseFloat(string(match[1]), 64)
				megabytes = kilobytes / 1024
			}
		}
	}
}
