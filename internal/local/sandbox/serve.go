package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/whdev/whdev/internal/base/cleanup"
	"github.com/whdev/whdev/internal/base/private"
)

// helper is the process that owns a sandbox.
type helper struct {
	// atExit ignores errors, since nobody is left to tell of them.
	atExit cleanup.Stack

	mu      sync.Mutex
	reports *json.Encoder
}

// Serve is the helper process. It runs the servers until its input ends.
func Serve(kubeconfig string, withManager bool, input io.Reader, output io.Writer) error {
	// A write to a whdev that has died must not end this process before the servers.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	h := &helper{reports: json.NewEncoder(output)}
	defer h.atExit.Run()
	environment, err := h.start(kubeconfig)
	if err == nil && withManager {
		err = h.startControllerManager(environment)
	}
	if err != nil {
		return errors.Join(err, h.report(report{Error: err.Error()}))
	}
	if err := h.report(report{Etcd: environment.ControlPlane.Etcd.URL.String()}); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, input)
	return err
}

func (h *helper) report(line report) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.reports.Encode(line)
}

func (h *helper) notice(format string, args ...any) {
	_ = h.report(report{Notice: fmt.Sprintf(format, args...)}) // the end of the input follows a failure
}

func (h *helper) start(kubeconfig string) (*envtest.Environment, error) {
	found, err := findServers()
	if err != nil {
		return nil, err
	}
	environment, err := h.startServers(found)
	if err != nil {
		return nil, err
	}
	if err := private.WriteFile(kubeconfig, environment.KubeConfig); err != nil {
		return nil, err
	}
	h.atExit.Push(func() { _ = os.Remove(kubeconfig) })

	ctx, cancel := context.WithCancel(context.Background())
	h.atExit.Push(cancel)
	return environment, startOwnControllers(ctx, environment.Config)
}

// startServers falls back on another version in the cache when the pinned one cannot be downloaded.
func (h *helper) startServers(found servers) (*envtest.Environment, error) {
	if found.needsDownload() {
		h.notice("downloading Kubernetes %s for the sandbox, once, into %s", pinnedVersion, found.cache)
	}
	environment := found.environment()
	// This plugin gives pods their ServiceAccount and its token volume.
	environment.ControlPlane.APIServer.Configure().Disable("disable-admission-plugins")
	var serverLog lastLine
	environment.ControlPlane.APIServer.Err = &serverLog

	_, err := environment.Start()
	h.atExit.Push(func() { _ = environment.Stop() })
	if err == nil {
		return environment, nil
	}
	if path := environment.ControlPlane.APIServer.Path; path != "" {
		return nil, fmt.Errorf("%w; the programs are %s and %s%s",
			err, path, environment.ControlPlane.Etcd.Path, serverLog.asClause())
	}

	older, isCached := newestCached(found.cache)
	if !isCached {
		return nil, fmt.Errorf("%w; put kube-apiserver and etcd on PATH, or name their directory in %s",
			err, assetsVariable)
	}
	h.notice("the download has failed (%v), so the sandbox uses %s", err, older.apiServer)
	return h.startServers(older)
}
