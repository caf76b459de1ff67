package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"

	"github.com/whdev/whdev/tunnel/wire"
)

// scripted is a stream whose far end says one thing, and takes whatever is written.
type scripted struct {
	io.Reader
	io.Writer
}

func (scripted) Close() error { return nil }

func says(text string) openStream {
	return func(context.Context) (io.ReadWriteCloser, error) {
		return scripted{Reader: strings.NewReader(text), Writer: io.Discard}, nil
	}
}

func failsWith(text string) openStream {
	return func(context.Context) (io.ReadWriteCloser, error) { return nil, errors.New(text) }
}

func TestDialFallsBackToExec(t *testing.T) {
	for name, test := range map[string]struct {
		portForward openStream
		dials       int
		transport   string
	}{
		"port-forward works":  {says(wire.Magic), 1, "port-forward"},
		"RBAC forbids it":     {failsWith(`pods "a" is forbidden: User "b" cannot create`), 1, "exec"},
		"a policy denies it":  {failsWith(`admission webhook "a.b" denied the request: no`), 1, "exec"},
		"it keeps on failing": {failsWith("connection refused"), 7, "exec"},
	} {
		core, logged := observer.New(zap.InfoLevel)
		r := newFakeCluster(t, pendingPod("1")).relay(zap.New(core))
		r.dialer.portForward = test.portForward
		r.dialer.exec = says(wire.Magic)
		for dial := 1; dial <= test.dials; dial++ {
			link, err := r.Dial(t.Context())
			if (err == nil) != (dial == test.dials) {
				t.Fatalf("%s: dial %d gives %v", name, dial, err)
			}
			if err == nil {
				link.Close()
			}
		}
		last := logged.All()[logged.Len()-1].ContextMap()
		if r.Transport() != test.transport || last["transport"] != test.transport {
			t.Errorf("%s: it uses %s, and logs %v", name, r.Transport(), last)
		}
	}
}

func TestDialTellsWhetherAnotherTryCanHelp(t *testing.T) {
	finished := pendingPod("1")
	finished.Status.Phase = corev1.PodSucceeded
	for name, test := range map[string]struct {
		pod  *corev1.Pod
		open openStream
		gone bool
		want string
	}{
		"the pod is there":  {pendingPod("1"), failsWith("refused"), false, "to pod run/run: refused"},
		"it is deleted":     {nil, failsWith("refused"), true, "gone"},
		"it has finished":   {finished, failsWith("refused"), true, "gone"},
		"it is another one": {pendingPod("1"), says("whdev-1\n"), true, "another version of the protocol"},
	} {
		r := newFakeCluster(t, test.pod).relay(nil)
		r.dialer.portForward = test.open
		_, err := r.Dial(t.Context())
		if errors.Is(err, ErrRelayGone) != test.gone || !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestADialThatHangsIsLeftBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFakeCluster(t, pendingPod("1")).relay(nil)
		r.dialer.portForward = func(context.Context) (io.ReadWriteCloser, error) {
			<-t.Context().Done()
			return nil, io.EOF
		}
		start := time.Now()
		_, err := r.Dial(t.Context())
		if !strings.Contains(fmt.Sprint(err), "no answer within 8s") || time.Since(start) != 8*time.Second {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
	})
}

func TestSendRelayFollowsTheScript(t *testing.T) {
	// This is the SHA-256 of "abc", from FIPS 180-2.
	const sent = "3 ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad\nabc"
	for _, test := range []struct{ script, arch, problem string }{
		{script: "x86_64\ndone\n", arch: "amd64"},
		{script: "aarch64\ndone\n", arch: "arm64"},
		{script: "x86_64\n", arch: "amd64", problem: "cut short"},
		{script: "s390x\n", problem: `architecture is "s390x"`},
	} {
		var written strings.Builder
		arch := ""
		shell := scripted{Reader: strings.NewReader(test.script), Writer: &written}
		err := sendRelay(shell, func() {}, func(asked string) ([]byte, error) {
			arch = asked
			return []byte("abc"), nil
		})
		if (err == nil) != (test.problem == "") || !strings.Contains(fmt.Sprint(err), test.problem) {
			t.Errorf("%q: got %v", test.script, err)
		}
		if arch != test.arch || (written.String() == sent) != (test.arch != "") {
			t.Errorf("%q: it sent %q for %q", test.script, &written, arch)
		}
	}
}
