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
	kubeconfig := filepath.Join(r.dir.Run(r.id), "kubeconfig")
	stop, err := sandbox.Start(ctx, kubeconfig)
	if err != nil {
		return err
	}
	r.atExit.Push(stop)
	if err := r.cluster.Connect(kube.Selection{Kubeconfig: kubeconfig}); err != nil {
		return err
	}
	r.console.Step("sandbox", "a throwaway API server at "+r.cluster.Client().Config.Host, time.Since(start))
	return nil
}

// sandboxRows are the banner's, for a run with a sandbox.
func (r *run) sandboxRows(kubeconfig string) []banner.Row {
	return []banner.Row{{"kubeconfig", "export KUBECONFIG=" + shellquote.Join(kubeconfig)}}
}
