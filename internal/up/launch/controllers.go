package launch

import (
	"context"
	"errors"
	"slices"

	"github.com/whdev/whdev/internal/local/gateway"
	"github.com/whdev/whdev/internal/workload"
	"github.com/whdev/whdev/internal/workload/container"
)

// This file keeps the command's controllers from acting beside the installed ones. A
// run's scope limits only its webhooks, so two copies would both act on every object.

const dryRunEffect = "so the command gets --writes dry-run and the installed controllers stay in charge; " +
	"its effects outside the cluster, such as calls to a cloud's API, are not stopped"

// choosesWrites reports whether the user has left it to whdev what the command may write.
func (l *Launch) choosesWrites() bool {
	o := l.options
	hasProcess := len(o.Command) > 0 || o.hasWorkload()
	return hasProcess && o.Writes == "" && !o.Alongside && !o.Sandbox
}

func (l *Launch) decideWrites(ctx context.Context) error {
	l.access.isDryRun = l.options.Writes == gateway.DryRun
	if l.choosesWrites() {
		l.findControllers(ctx)
	}
	return l.checkNoWayAround()
}

// checkNoWayAround fails if the user hands another kubeconfig to a command that is to write nothing.
func (l *Launch) checkNoWayAround() error {
	o := l.options
	own := container.KubeconfigIn(slices.Concat(o.Command, o.Args))
	hasFlag := own != "" && own != "$(KUBECONFIG)"
	hasOwn := hasFlag || byName(o.Env)["KUBECONFIG"] != ""
	if !l.access.isDryRun || !hasOwn {
		return nil
	}
	const problem = "the command is given a kubeconfig of yours, so its writes would be no dry runs; " +
		"pass --kubeconfig-flag in place of that"
	if o.NeverWrites {
		return errors.New(problem)
	}
	return errors.New(problem + ", or --writes allow")
}

func (l *Launch) findControllers(ctx context.Context) {
	servers, err := l.finder.Servers(ctx)
	l.controllers = servers
	if l.pod != nil {
		l.controllers = workload.Distinct(append(servers, l.pod.spec.Workload))
	}
	l.yieldTo(ctx, l.controllers)

	mayRunUnseen := err != nil && l.options.Intercepts
	if mayRunUnseen && !l.access.isDryRun && ctx.Err() == nil {
		l.access.isDryRun = true
		l.options.Console.Warn("whdev cannot tell whether the installed workload runs (%v), %s. "+
			"--writes allow lets it write", err, dryRunEffect)
	}
}

// yieldTo ends the command's writes if one of the workloads runs.
func (l *Launch) yieldTo(ctx context.Context, workloads []workload.Workload) {
	isRunning := func(w workload.Workload) bool { return w.IsRunning(ctx, l.options.Cluster()) }
	at := slices.IndexFunc(workloads, isRunning)
	if at < 0 {
		return
	}
	l.access.isDryRun = true
	if l.access.gateway != nil {
		l.access.gateway.StopWrites()
	}
	l.options.Console.Say("%s is running, %s", workloads[at].Describe(), dryRunEffect)
}

// followControllers notices one that starts during the run. The command does not get its writes back
// when that stops again, since a rollout looks the same.
func (l *Launch) followControllers(ctx context.Context) {
	if l.access.isDryRun {
		return
	}
	var installed []workload.Workload
	for _, before := range l.controllers {
		if now, err := workload.Get(ctx, l.options.Cluster(), before.Ref); err == nil {
			installed = append(installed, now)
		}
	}
	l.yieldTo(ctx, installed)
	if err := l.checkNoWayAround(); err != nil {
		l.options.Console.Warn("%v", err)
	}
}
