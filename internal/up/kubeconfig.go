package up

import (
	"context"
	"os"

	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/local/gateway"
)

// clusterEnvironment gives the command one kubeconfig, which leads to the run's
// cluster whatever the user switches to meanwhile.
func (r *run) clusterEnvironment(ctx context.Context) ([]string, error) {
	kubeconfig := r.client.Load().Kubeconfig
	if r.Writes == gateway.DryRun {
		server, err := gateway.Start(ctx, r.ca, r.client.Load)
		if err != nil {
			return nil, err
		}
		r.atExit(server.Close)
		kubeconfig = server.Kubeconfig
	}
	if kubeconfig == nil { // the command has the same pod's credentials as whdev
		return nil, nil
	}
	path := r.dir.CommandKubeconfig(r.id)
	r.guard.Temporary(path)
	r.atExit(func() { _ = os.Remove(path) }) // the watchdog tries too
	return gateway.Environment(path), private.WriteFile(path, kubeconfig)
}

// renewKubeconfig hands new credentials on to the command, for its next start.
func (r *run) renewKubeconfig() {
	kubeconfig := r.client.Load().Kubeconfig
	if r.webhook == nil || r.Writes == gateway.DryRun || kubeconfig == nil {
		return
	}
	if err := private.WriteFile(r.dir.CommandKubeconfig(r.id), kubeconfig); err != nil {
		r.warnOnce("the command keeps its old credentials: %v", err)
	}
}
