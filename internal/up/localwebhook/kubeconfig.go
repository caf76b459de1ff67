package localwebhook

import (
	"context"
	"os"

	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/local/gateway"
)

func (c *Command) kubeconfigPath() string { return c.options.Dir.CommandKubeconfig(c.options.RunID) }

// writeKubeconfig gives the command one kubeconfig, which leads to the run's cluster
// whatever the user switches to meanwhile. It returns the variables that name it.
func (c *Command) writeKubeconfig(ctx context.Context) (env []string, err error) {
	kubeconfig := c.options.Cluster().Kubeconfig
	if c.options.Writes == gateway.DryRun {
		server, err := gateway.Start(ctx, c.options.Webhook.CA, c.options.Cluster)
		if err != nil {
			return nil, err
		}
		c.onStop.Push(server.Close)
		kubeconfig = server.Kubeconfig
	}
	if kubeconfig == nil { // the command has the same pod's credentials as whdev
		return nil, nil
	}
	path := c.kubeconfigPath()
	c.options.Watchdog.Temporary(path)
	c.onStop.Push(func() { _ = os.Remove(path) }) // the watchdog tries too
	return gateway.Environment(path), private.WriteFile(path, kubeconfig)
}

// RenewKubeconfig hands new credentials on to the command, for its next start.
func (c *Command) RenewKubeconfig() {
	kubeconfig := c.options.Cluster().Kubeconfig
	usesGateway := c.options.Writes == gateway.DryRun // which always has the latest
	if usesGateway || kubeconfig == nil {
		return
	}
	if err := private.WriteFile(c.kubeconfigPath(), kubeconfig); err != nil {
		c.options.Webhook.Console.WarnOnce("the command keeps its old credentials: %v", err)
	}
}
