// Package harness drives the built whdev against real API servers, as a user would.
package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/whdev/whdev/internal/local/sandbox"
)

// The tests get what Main sets up through their environment.
const (
	binaryVariable = "WHDEV_TEST_BINARY"
	// KubeconfigVariable names the cluster. It is not KUBECONFIG, so that no
	// test ever meets a cluster that was not meant for it.
	KubeconfigVariable = "WHDEV_TEST_KUBECONFIG"
)

// Root is the top of the repository, seen from a package in e2e.
func Root() string {
	root, _ := filepath.Abs(filepath.Join("..", "..")) // a test has a working directory
	return root
}

// Binary is the whdev under test.
func Binary() string { return os.Getenv(binaryVariable) }

// Main builds whdev and runs a package's tests. With ownServer they get an API
// server without nodes, and otherwise need the cluster in KubeconfigVariable.
func Main(m *testing.M, ownServer bool) int {
	klog.SetLogger(logr.Discard())
	ctrllog.SetLogger(logr.Discard())
	dir, err := os.MkdirTemp("", "whdev-test-")
	if err != nil {
		fmt.Println(err)
		return 1
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err = build(dir); err == nil && ownServer {
		var stop func() error
		if stop, err = StartAPIServer(filepath.Join(dir, "kubeconfig")); err == nil {
			defer func() { _ = stop() }()
			err = os.Setenv(KubeconfigVariable, filepath.Join(dir, "kubeconfig"))
		}
	} else if err == nil && os.Getenv(KubeconfigVariable) == "" {
		err = errors.New("these tests need a cluster with pods; run make e2e")
	}
	if err != nil {
		fmt.Println(err)
		return 1
	}
	return m.Run()
}

// build uses the race detector if the tests do.
func build(dir string) error {
	if Binary() != "" {
		return nil
	}
	args := []string{"build", "-ldflags=-s -w", "-o", filepath.Join(dir, "whdev")}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if output, err := exec.CommandContext(context.Background(), "go", append(args, filepath.Join(Root(), "cmd", "whdev"))...).CombinedOutput(); err != nil {
		return fmt.Errorf("building whdev: %w: %s", err, output)
	}
	return os.Setenv(binaryVariable, filepath.Join(dir, "whdev"))
}

// StartAPIServer starts an API server without nodes, and writes its kubeconfig.
func StartAPIServer(kubeconfig string) (stop func() error, err error) {
	environment, err := sandbox.New()
	if err == nil {
		_, err = environment.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting an API server: %w; make test fetches one", err)
	}
	return environment.Stop, os.WriteFile(kubeconfig, environment.KubeConfig, 0o600)
}
