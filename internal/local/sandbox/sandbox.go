// Package sandbox runs a throwaway kube-apiserver and etcd.
package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/local/process"
)

// Command is the hidden command that calls Serve.
const Command = "sandbox"

// startTimeout leaves time to download the binaries.
const startTimeout = 10 * time.Minute

// report is the helper's one line of output.
type report struct{ Error string }

// Start returns once the API server in the kubeconfig, which it writes, is
// ready. A helper process owns the servers, so that they stop however this one ends.
func Start(ctx context.Context, kubeconfig string) (stop func(), err error) {
	helper, err := process.NewHelper(Command, kubeconfig)
	if err != nil {
		return nil, err
	}
	output, err := helper.StdoutPipe()
	if err == nil {
		err = helper.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting the sandbox: %w", err)
	}
	ready, ended := make(chan report, 1), make(chan struct{})
	go func() {
		said := report{"its process ended without a word"}
		_ = json.NewDecoder(output).Decode(&said) // the text above stands
		ready <- said
		_ = helper.Wait()
		close(ended)
	}()
	stop = func() {
		_ = helper.Stdin.Close()
		select { // the helper finishes by itself if this is not enough
		case <-ended:
		case <-time.After(3 * time.Second):
		}
	}
	select {
	case said := <-ready:
		if said.Error == "" {
			return stop, nil
		}
		err = errors.New(said.Error)
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-time.After(startTimeout):
		err = fmt.Errorf("it took more than %s", startTimeout)
	}
	stop()
	return nil, fmt.Errorf("starting the sandbox: %w", err)
}

// Serve is the helper process. It runs the servers until its input ends.
func Serve(kubeconfig string, input io.Reader, output io.Writer) error {
	environment, err := New()
	if err == nil {
		if _, err = environment.Start(); err != nil && environment.DownloadBinaryAssets {
			err = fmt.Errorf("%w; put kube-apiserver and etcd on PATH, or name their directory in KUBEBUILDER_ASSETS", err)
		}
	}
	if err == nil {
		defer func() { _, _ = environment.Stop(), os.Remove(kubeconfig) }() // nobody is left to tell
		err = private.WriteFile(kubeconfig, environment.KubeConfig)
	}
	if err != nil {
		return errors.Join(err, json.NewEncoder(output).Encode(report{err.Error()}))
	}
	if err := json.NewEncoder(output).Encode(report{}); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, input)
	return err
}

// New describes a control plane whose binaries come from KUBEBUILDER_ASSETS,
// from PATH, or else from envtest's download.
func New() (*envtest.Environment, error) {
	environment := &envtest.Environment{UseExistingCluster: new(false), ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: time.Second}
	server := environment.ControlPlane.GetAPIServer()
	environment.ControlPlane.Etcd = &envtest.Etcd{}
	// Without this it waits for open watches, and for a controller that a sandbox lacks.
	server.Configure().Set("shutdown-send-retry-after", "true").Set("endpoint-reconciler-type", "none")
	server.Path, environment.ControlPlane.Etcd.Path = find("kube-apiserver"), find("etcd")
	if server.Path != "" && environment.ControlPlane.Etcd.Path != "" {
		return environment, nil
	}
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		return nil, fmt.Errorf("KUBEBUILDER_ASSETS is %s, which lacks kube-apiserver or etcd; correct it or unset it", assets)
	}
	var err error
	environment.DownloadBinaryAssets = true
	environment.BinaryAssetsDirectory, err = envtest.SetupEnvtestDefaultBinaryAssetsDirectory()
	return environment, err
}

func find(program string) string {
	if runtime.GOOS == "windows" {
		program += ".exe"
	}
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		if path, err := exec.LookPath(filepath.Join(assets, program)); err == nil {
			return path
		}
	}
	path, _ := exec.LookPath(program) // empty if it is not there
	return path
}
