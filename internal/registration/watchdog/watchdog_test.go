package watchdog

import (
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/kube"
)

func TestOrdersArriveWholeBetweenHeartbeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from, into := io.Pipe()
		w := beating(into)
		go func() {
			w.Tree(7, true)
			w.Tree(8, true)
			w.Tree(7, false)
			time.Sleep(3*timeouts.Ping + time.Millisecond)
			w.Temporary("kubeconfig")
			w.Registrations(kube.Pin{UID: "cluster"}, []string{"abcdef"})
			w.Close()
		}()

		var last *orders
		beats := 0
		for message := range decode(from) {
			if message == nil {
				beats++
			} else {
				last = message
			}
		}
		want := &orders{
			Cluster:     kube.Pin{UID: "cluster"},
			Generations: []string{"abcdef"},
			Trees:       []int{8},
			Paths:       []string{"kubeconfig"},
		}
		if beats != 3 || !reflect.DeepEqual(last, want) {
			t.Errorf("got %d heartbeats, and %+v", beats, last)
		}
		time.Sleep(timeouts.Ping) // the heartbeat ends at its next write
	})
}

func TestFilesGoWhenWhdevEndsAndNotWhenItIsSuspended(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		from, into := io.Pipe()
		done := make(chan error)
		go func() { done <- Serve(t.Context(), from) }()
		w := &Watchdog{pipe: into}
		w.Temporary(path)

		time.Sleep(10 * timeouts.WatchdogAfterSilence)
		if _, err := os.Stat(path); err != nil {
			t.Errorf("while whdev is suspended: %v", err)
		}
		w.Close()
		if err := <-done; err != nil {
			t.Error(err)
		}
		if _, err := os.Stat(path); !os.IsNotExist(err) {
			t.Errorf("after its end: %v", err)
		}
	})
}

func TestAFailedCleanUpIsBoundedAndLogged(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		unusable := kube.Pin{Selection: kube.Selection{Kubeconfig: filepath.Join(dir, "deleted")}}
		o := &orders{Cluster: unusable, Generations: []string{"abcdef"}, DebugLog: filepath.Join(dir, "debug.log")}
		start := time.Now()
		if err := o.cleanUp(t.Context()); err == nil || time.Since(start) != cleanUpLimit {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
		log, _ := os.ReadFile(o.DebugLog)
		for _, part := range []string{"whdev has ended", "the run is not removed", "abcdef", "deleted"} {
			if !strings.Contains(string(log), part) {
				t.Errorf("%q is not in:\n%s", part, log)
			}
		}
	})
}
