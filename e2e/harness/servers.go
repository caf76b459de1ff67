package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/sandbox"
	"github.com/whdev/whdev/internal/local/state"
)

// missingControlPlane says why the tests are skipped, or "" if they can run. The programs are
// downloaded only where nothing may be skipped.
func missingControlPlane() (string, error) {
	environment, err := sandbox.New()
	if err != nil {
		return "", err
	}
	if environment.DownloadBinaryAssets && maySkip() {
		return "kube-apiserver and etcd are not installed; make test fetches them", nil
	}
	return "", nil
}

// apiServer is an API server without nodes.
type apiServer struct {
	kubeconfig string
	stop       func()
}

// serverPool lends API servers to tests, and starts one when none is idle. Webhook configurations,
// CRDs and "whdev down" affect a whole cluster, so tests that run side by side cannot share one.
type serverPool struct {
	// dir takes the kubeconfigs. It is empty in a suite that runs on a cluster.
	dir string

	// starting lets one server start at a time, since a start keeps the cores busy, and the first may download.
	starting sync.Mutex
	mu       sync.Mutex
	idle     []apiServer
}

// lend returns the kubeconfig of a server that is the test's alone until it ends.
func (p *serverPool) lend(tb testing.TB) string {
	tb.Helper()
	server, err := p.take()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if tb.Failed() || !server.isClean() {
			server.stop()
			return
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.idle = append(p.idle, server)
	})
	return server.kubeconfig
}

func (p *serverPool) take() (apiServer, error) {
	if server, ok := p.takeIdle(); ok {
		return server, nil
	}
	p.starting.Lock()
	defer p.starting.Unlock()
	if server, ok := p.takeIdle(); ok {
		return server, nil
	}
	return startAPIServer(filepath.Join(p.dir, "kubeconfig-"+state.NewRunID()))
}

func (p *serverPool) takeIdle() (apiServer, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return apiServer{}, false
	}
	server := p.idle[0]
	p.idle = p.idle[1:]
	return server, true
}

func (p *serverPool) stopAll() {
	var stopping sync.WaitGroup
	for _, server := range p.idle {
		stopping.Go(server.stop)
	}
	stopping.Wait()
}

func startAPIServer(kubeconfig string) (apiServer, error) {
	environment, err := sandbox.New()
	if err != nil {
		return apiServer{}, err
	}
	if _, err := environment.Start(); err != nil {
		return apiServer{}, fmt.Errorf("starting an API server: %w; make test fetches one", err)
	}

	stop := func() { _ = environment.Stop() } // one that is slow to stop is killed
	if err := os.WriteFile(kubeconfig, environment.KubeConfig, 0o600); err != nil {
		stop()
		return apiServer{}, err
	}
	return apiServer{kubeconfig: kubeconfig, stop: stop}, nil
}

// isClean reports whether no run has left anything that would mislead the next test.
func (s apiServer) isClean() bool {
	admin, err := kube.Connect(kube.Selection{Kubeconfig: s.kubeconfig})
	return err == nil && noneLeft(admin, managedByWhdev, runObjectPaths()...) == nil
}

// NewUserOnBareServer starts an API server without nodes, in a suite that otherwise runs on a cluster.
func NewUserOnBareServer(tb testing.TB) *User {
	tb.Helper()
	server, err := startAPIServer(filepath.Join(tb.TempDir(), "kubeconfig"))
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(server.stop)
	return NewUserOn(tb, server.kubeconfig)
}
