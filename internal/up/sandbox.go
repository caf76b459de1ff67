package up

import (
	"context"
	"path/filepath"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/sandbox"
	"github.com/whdev/whdev/internal/up/banner"
)

func (r *run) startSandbox(ctx context.Context) error {
	if !r.options.Sandbox {
		return nil
	}
	start := time.Now()
	launch := sandbox.Start
	if r.isDriven() {
		launch = sandbox.StartWithoutManager
	}
	started, err := launch(ctx, r.sandboxKubeconfig(), r.console.Say)
	if err != nil {
		return err
	}
	r.sandbox = started
	r.atExit.Push(started.Stop)
	if err := r.cluster.Connect(kube.Selection{Kubeconfig: r.sandboxKubeconfig()}); err != nil {
		return err
	}
	r.console.Step("sandbox", "a throwaway API server at "+r.cluster.Client().Config.Host, time.Since(start))
	return nil
}

func (r *run) sandboxKubeconfig() string { return filepath.Join(r.dir.Run(r.id), "kubeconfig") }

// sandboxRows are the banner's, for a run with a sandbox.
func (r *run) sandboxRows(kubeconfig string) []banner.Row {
	rows := []banner.Row{{"kubeconfig", "export KUBECONFIG=" + shellquote.Join(kubeconfig)}}
	if !sandbox.HasControllers() {
		const lacks = "Deployments will make no pods, and deleted namespaces will stay: " +
			"kube-controller-manager is not on PATH"
		rows = append(rows, banner.Row{"controllers", lacks})
	}
	return rows
}
