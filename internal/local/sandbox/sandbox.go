// Package sandbox runs a throwaway kube-apiserver and etcd. Start launches a second whdev, which
// calls Serve and owns the two servers.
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

const (
	// startTimeout leaves time to download the binaries.
	startTimeout = 10 * time.Minute
	// stopWait is how long stop waits. The helper finishes by itself if that is not enough.
	stopWait = 3 * time.Second

	serverStartTimeout = 2 * time.Minute
	serverStopTimeout  = time.Second
)

// report is the helper's one line of output. It has no Error if the servers are ready.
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

	ready := make(chan error, 1)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		ready <- readReport(output)
		_ = helper.Wait()
	}()
	stop = func() {
		_ = helper.Stdin.Close()
		select {
		case <-ended:
		case <-time.After(stopWait):
		}
	}

	select {
	case err = <-ready:
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-time.After(startTimeout):
		err = fmt.Errorf("it took more than %s", startTimeout)
	}
	if err != nil {
		stop()
		return nil, fmt.Errorf("starting the sandbox: %w", err)
	}
	return stop, nil
}

func readReport(output io.Reader) error {
	var said report
	if json.NewDecoder(output).Decode(&said) != nil {
		return errors.New("its process ended without a word")
	}
	if said.Error != "" {
		return errors.New(said.Error)
	}
	return nil
}

// Serve is the helper process. It runs the servers until its input ends.
func Serve(kubeconfig string, input io.Reader, output io.Writer) error {
	reports := json.NewEncoder(output)
	stop, err := startServers(kubeconfig)
	if err != nil {
		return errors.Join(err, reports.Encode(report{Error: err.Error()}))
	}
	defer stop()
	if err := reports.Encode(report{}); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, input)
	return err
}

func startServers(kubeconfig string) (stop func(), err error) {
	environment, err := New()
	if err != nil {
		return nil, err
	}
	if _, err := environment.Start(); err != nil {
		if environment.DownloadBinaryAssets {
			const advice = "put kube-apiserver and etcd on PATH, or name their directory in KUBEBUILDER_ASSETS"
			return nil, fmt.Errorf("%w; %s", err, advice)
		}
		return nil, err
	}

	stop = func() { // nobody is left to tell of an error
		_ = environment.Stop()
		_ = os.Remove(kubeconfig)
	}
	if err := private.WriteFile(kubeconfig, environment.KubeConfig); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

// New describes a control plane whose binaries come from KUBEBUILDER_ASSETS,
// from PATH, or else from envtest's download.
func New() (*envtest.Environment, error) {
	environment := &envtest.Environment{
		UseExistingCluster:       new(false),
		ControlPlaneStartTimeout: serverStartTimeout,
		ControlPlaneStopTimeout:  serverStopTimeout,
	}
	etcd := &envtest.Etcd{Path: find("etcd")}
	environment.ControlPlane.Etcd = etcd
	server := environment.ControlPlane.GetAPIServer()
	server.Path = find("kube-apiserver")
	// Without these its stop waits for open watches, and for a controller that a sandbox lacks.
	server.Configure().Set("shutdown-send-retry-after", "true").Set("endpoint-reconciler-type", "none")
	if server.Path != "" && etcd.Path != "" {
		return environment, nil
	}

	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		const problem = "KUBEBUILDER_ASSETS is %s, which lacks kube-apiserver or etcd; correct it or unset it"
		return nil, fmt.Errorf(problem, assets)
	}
	downloads, err := envtest.SetupEnvtestDefaultBinaryAssetsDirectory()
	environment.DownloadBinaryAssets = true
	environment.BinaryAssetsDirectory = downloads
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
