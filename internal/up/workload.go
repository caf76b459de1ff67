package up

import (
	"cmp"
	"context"
	"sync"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/gateway"
	"github.com/whdev/whdev/internal/registration/planner"
	"github.com/whdev/whdev/internal/up/launch"
	"github.com/whdev/whdev/internal/workload"
)

// This file joins the run to package launch.

// findWorkload comes before the proxy, since the pod's port is the default for --to.
func (r *run) findWorkload(ctx context.Context) error {
	if r.options.Launch.Workload == "" {
		return nil
	}
	err := r.findContainer(ctx)
	if client := r.installedIn(); err != nil && client != nil {
		return cmp.Or(client.Ping(ctx), err) // which explains a cluster that is not reached
	}
	return err
}

func (r *run) findContainer(ctx context.Context) error {
	finder, err := r.locate(ctx)
	if err != nil {
		return err
	}
	spec, err := r.options.Launch.FindContainer(ctx, finder)
	r.container = &spec
	return err
}

// installedIn is nil for a sandbox, in which nothing is installed.
func (r *run) installedIn() *kube.Client {
	if r.options.Sandbox {
		return nil
	}
	return r.cluster.Client()
}

// locate is done once.
func (r *run) locate(ctx context.Context) (workload.Finder, error) {
	if r.finder != nil {
		return *r.finder, nil
	}
	finder, err := launch.Locate(ctx, r.installedIn(), r.input.Request, r.input.Project())
	if err == nil {
		r.finder = &finder
	}
	return finder, err
}

// resolveTargets looks up what deploy/NAME stands for once, and not for each who asks.
func (r *run) resolveTargets(ctx context.Context) (err error) {
	client := r.installedIn()
	if client == nil {
		return nil
	}
	r.input.Request, err = planner.Resolve(ctx, client, r.input.Request)
	if err != nil {
		return cmp.Or(client.Ping(ctx), err)
	}
	return nil
}

// address is where calls go: to --to, or else to the pod's port, or else to the default.
func (r *run) address() string {
	if r.options.Calls.To != "" || r.container == nil {
		return r.options.Calls.To
	}
	return launch.PortOf(*r.container, r.options.Process.Command)
}

func (r *run) newLaunch() {
	o := r.options
	if o.shadowsWrites() {
		o.Launch.Writes = gateway.DryRun
		r.console.Say("a shadow is to change nothing, so the command gets --writes dry-run; " +
			"its effects outside the cluster, such as calls to a cloud's API, are not stopped")
	}
	r.launch = launch.New(launch.Options{
		Flags:      o.Launch,
		Command:    o.Process.Command,
		Spec:       r.container,
		Alongside:  o.Registered.Alongside,
		Intercepts: len(o.Registered.Intercept) > 0,
		Sandbox:    o.Sandbox,
		MayPause:   r.isDriven(),
		RunID:      r.id,
		Dir:        r.dir,
		CA:         r.ca,
		CertDir:    r.webhook.Dir(),
		Target:     r.calls.Proxy.Target,
		Cluster:    r.cluster.Client,
		Watchdog:   r.watchdog,
		Redactor:   r.calls.Redactor,
		Console:    r.console,
		Restart:    func(why string) { r.command.Restart(why) },
	})
	r.atExit.Push(r.launch.Close)
}

// prepareLaunch works in the background, since the relay takes longer, and tells lost of a failure.
// It does nothing after the first session.
func (r *run) prepareLaunch(ctx context.Context, lost func(error)) (await func(), _ error) {
	var preparing sync.WaitGroup
	if r.launch == nil || r.launch.IsPrepared() {
		return preparing.Wait, nil
	}
	finder, err := r.locate(ctx)
	if err != nil {
		return nil, err
	}
	preparing.Go(func() {
		if err := r.launch.Prepare(ctx, finder); err != nil {
			lost(err)
		}
	})
	return preparing.Wait, nil
}

// followSave hands the saved input on, for the pod's settings.
func (r *run) followSave() {
	if r.container != nil {
		r.launch.InputSaved(r.input.Project())
	}
}
