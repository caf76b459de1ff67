// Package sandbox runs a throwaway control plane. Start launches a second whdev, which calls Serve and
// owns the processes: etcd, kube-apiserver and, where it is at hand, kube-controller-manager.
package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"time"

	"github.com/whdev/whdev/internal/local/process"
)

// Command is the hidden command that calls Serve, and NoManagerFlag is its flag.
const (
	Command       = "sandbox"
	NoManagerFlag = "no-manager"
)

const (
	// startTimeout leaves time to download the binaries.
	startTimeout = 10 * time.Minute
	// stopWait is how long Stop waits. The helper finishes by itself if that is not enough.
	stopWait = 3 * time.Second
)

// report is a line of the helper's output. One of its fields is set.
type report struct {
	Notice string `json:",omitempty"`
	Error  string `json:",omitempty"`
	// Etcd is its address, and says that the sandbox is ready.
	Etcd string `json:",omitempty"`
}

// Sandbox is a control plane that is ready.
type Sandbox struct {
	input io.Closer
	ended chan struct{}
	store etcd
}

// HasControllers reports whether a sandbox on this machine runs kube-controller-manager.
func HasControllers() bool { return findControllerManager() != "" }

// Start returns once the API server in the kubeconfig, which it writes, is ready. A helper process owns
// the servers, so that they stop however this one ends. Until then, say gets what the user should know.
func Start(ctx context.Context, kubeconfig string, say func(format string, args ...any)) (*Sandbox, error) {
	return startHelper(ctx, say, kubeconfig)
}

// StartWithoutManager is Start for a sandbox that is the same on every machine, and in which no
// controller writes to the user's objects.
func StartWithoutManager(ctx context.Context, kubeconfig string, say func(string, ...any)) (*Sandbox, error) {
	return startHelper(ctx, say, "--"+NoManagerFlag, kubeconfig)
}

func startHelper(ctx context.Context, say func(string, ...any), args ...string) (*Sandbox, error) {
	helper, err := process.NewHelper(append([]string{Command}, args...)...)
	if err != nil {
		return nil, err
	}
	s := &Sandbox{input: helper.Stdin, ended: make(chan struct{})}
	if err := s.start(ctx, helper.Cmd, say); err != nil {
		return nil, fmt.Errorf("starting the sandbox: %w", err)
	}
	return s, nil
}

func (s *Sandbox) start(ctx context.Context, helper *exec.Cmd, say func(string, ...any)) error {
	output, err := helper.StdoutPipe()
	if err != nil {
		return err
	}
	if err := helper.Start(); err != nil {
		return err
	}

	ready := make(chan error, 1)
	go func() {
		defer close(s.ended)
		reports := json.NewDecoder(output)
		ready <- s.awaitReady(reports, say)
		_ = s.awaitReady(reports, say) // only notices follow
		_ = helper.Wait()
	}()

	select {
	case err = <-ready:
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-time.After(startTimeout):
		err = fmt.Errorf("it took more than %s", startTimeout)
	}
	if err != nil {
		s.Stop()
	}
	return err
}

// Stop ends the servers and removes their data.
func (s *Sandbox) Stop() {
	_ = s.input.Close()
	select {
	case <-s.ended:
	case <-time.After(stopWait):
	}
}

func (s *Sandbox) awaitReady(reports *json.Decoder, say func(string, ...any)) error {
	for {
		var said report
		err := reports.Decode(&said)
		switch {
		case err != nil:
			return errors.New("its process ended without a word")
		case said.Error != "":
			return errors.New(said.Error)
		case said.Etcd != "":
			s.store = etcd(said.Etcd)
			return nil
		}
		say("%s", said.Notice)
	}
}
