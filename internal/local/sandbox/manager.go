package sandbox

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/whdev/whdev/internal/base/private"
)

const controllerManager = "kube-controller-manager"

// findControllerManager prefers the one beside the API server, which is of the same version.
func findControllerManager() string {
	if found, err := findServers(); err == nil && !found.needsDownload() {
		if path := findIn(filepath.Dir(found.apiServer), controllerManager); path != "" {
			return path
		}
	}
	return find(controllerManager)
}

// startControllerManager does not wait for it: controllers catch up with what was made before their start.
func (h *helper) startControllerManager(environment *envtest.Environment) error {
	program := findControllerManager()
	if program == "" {
		return nil
	}
	kubeconfig, err := writeManagerKubeconfig(environment)
	if err != nil {
		return fmt.Errorf("making a kubeconfig for %s: %w", controllerManager, err)
	}

	ctx, kill := context.WithCancel(context.Background())
	manager := exec.CommandContext(ctx, program,
		"--kubeconfig="+kubeconfig,
		"--secure-port=0",
		"--leader-elect=false",
		// As in a real cluster, a webhook then sees each controller under its own name.
		"--use-service-account-credentials",
		// Those that are left out are startOwnControllers'.
		"--controllers=*,-serviceaccount,-root-ca-cert-publisher,-clusterrole-aggregation",
		// It would make a directory under /usr.
		"--flex-volume-plugin-dir="+filepath.Join(filepath.Dir(kubeconfig), "volume-plugins"),
		"--kube-api-qps=500",
		"--kube-api-burst=1000",
	)
	var log lastLine
	manager.Stderr = &log
	manager.WaitDelay = serverStopTimeout

	var running sync.WaitGroup
	running.Go(func() {
		err := manager.Run()
		if ctx.Err() == nil {
			h.notice("%s has ended (%v), so the sandbox makes no pods and deletes no namespaces%s",
				program, err, log.asClause())
		}
	})
	h.atExit.Push(running.Wait)
	h.atExit.Push(kill)
	return nil
}

// writeManagerKubeconfig puts it among the API server's files, which are removed with the server.
func writeManagerKubeconfig(environment *envtest.Environment) (path string, err error) {
	user, err := environment.AddUser(envtest.User{Name: "system:" + controllerManager}, nil)
	if err != nil {
		return "", err
	}
	kubeconfig, err := user.KubeConfig()
	if err != nil {
		return "", err
	}
	path = filepath.Join(environment.ControlPlane.APIServer.CertDir, "controller-manager.kubeconfig")
	return path, private.WriteFile(path, kubeconfig)
}

// lastLine keeps the end of a server's log, where it says why it has failed.
type lastLine struct {
	mu   sync.Mutex
	tail []byte
}

func (l *lastLine) Write(text []byte) (int, error) {
	const kept = 500
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail = append(l.tail, text...)
	l.tail = bytes.Clone(l.tail[max(0, len(l.tail)-kept):])
	return len(text), nil
}

// asClause is for the end of a message. It is empty if nothing was written.
func (l *lastLine) asClause() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	text := strings.TrimSpace(string(l.tail))
	if text == "" {
		return ""
	}
	return "; the log ends with: " + text[strings.LastIndex(text, "\n")+1:]
}
