package up

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/local/reload"
	"github.com/whdev/whdev/internal/local/state"
)

// webhook is the user's process, where whdev runs it.
type localWebhook struct {
	*reload.Supervisor
	saves   *reload.Watcher
	built   chan error
	running bool
}

// onlyTaps reports whether nothing local is called.
func (r *run) onlyTaps() bool {
	return len(r.Tap) > 0 && len(r.Intercept) == 0 && r.Empty() && len(r.Command) == 0
}

// prepareWebhook claims the address, writes the certificates, and starts the first build.
func (r *run) prepareWebhook(ctx context.Context) error {
	if r.onlyTaps() {
		return nil
	}
	start, target := time.Now(), r.proxy.Target
	release, err := state.ClaimTarget(target.Identity(), r.id)
	if err != nil {
		return err
	}
	r.atExit(release)
	receipt, err := r.ca.Ensure(r.certDir(), start)
	if err != nil {
		return err
	}
	r.console.Step("certificates", receipt.String(), time.Since(start))
	if len(r.Command) == 0 {
		return nil
	}
	if err := reload.CheckFree(ctx, target); err != nil {
		return err
	}
	binaries := filepath.Join(r.dir.Run(r.id), "bin")
	r.atExit(func() { _ = os.RemoveAll(binaries) }) // pruning takes what is left
	w := &localWebhook{built: make(chan error, 1), Supervisor: reload.New(reload.Options{
		Command: r.Command, Build: r.Build, Dir: binaries, Proxy: r.proxy, Report: reload.Redacting(r.console, r.hide),
		Tree: r.guard.Tree, Reloaded: func() { go r.pipeline.Rerun() },
	})}
	if w.saves, err = reload.NewWatcher(r.life, r.Ignore); err != nil {
		return err
	}
	r.webhook, r.pipeline.Process = w, w
	// A saved manifest changes the registration, and not the process.
	w.saves.Skip(append(slices.DeleteFunc(slices.Clone(r.input.Files), isFolder), r.env.Settings, string(r.dir), r.certDir())...)
	building, stop := context.WithCancel(ctx)
	done := make(chan struct{})
	r.atExit(func() { stop(); <-done })
	go func() {
		defer close(done)
		w.built <- r.firstBuild(building)
	}()
	return nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (r *run) firstBuild(ctx context.Context) error {
	start, watched := time.Now(), slices.Clone(r.Watch)
	for _, path := range watched {
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("--watch: %w", err)
		}
	}
	if len(watched) == 0 {
		watched = []string{"."}
		// A program that is built elsewhere is reloaded when it is replaced.
		if r.Build == "" && strings.ContainsAny(r.Command[0], `/\`) {
			watched = append(watched, r.Command[0])
		}
	}
	if err := r.webhook.saves.Add(watched...); err != nil {
		return err
	}
	err := r.webhook.Build(ctx)
	if err == nil && r.webhook.Builds() {
		r.console.Step("build", "done", time.Since(start))
	}
	return err
}

// startWebhook returns once the process listens, and keeps it current from then on.
func (r *run) startWebhook(ctx context.Context) error {
	w := r.webhook
	if w == nil || w.running {
		return nil
	}
	select {
	case err := <-w.built:
		if err != nil {
			return err
		}
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	start := time.Now()
	env, err := r.clusterEnvironment(ctx)
	if err == nil {
		err = w.Start(ctx, append(reload.Environment(r.certDir(), r.proxy.Target), env...))
	}
	if err != nil {
		w.Stop()
		return err
	}
	w.running = true
	r.console.Step("webhook", fmt.Sprintf("%s listens on %s", strings.Join(r.Command, " "), r.proxy.Target.Address()), time.Since(start))
	r.atExit(w.KeepInBackground(r.life, w.saves))
	return nil
}

// awaitWebhook tells the user when a webhook that they start themselves is there.
func (r *run) awaitWebhook() {
	for tick := time.Tick(time.Second / 2); !r.proxy.Check(r.life); <-tick {
		if r.life.Err() != nil {
			return
		}
	}
	if r.life.Err() == nil {
		r.console.Say("the webhook now listens on %s", r.proxy.Target.Address())
	}
}

// renew replaces the local pair before it expires.
func (r *run) renew() {
	if r.onlyTaps() {
		return
	}
	if receipt, err := r.ca.Ensure(r.certDir(), time.Now()); err != nil {
		r.warnOnce("renewing the local certificate: %v", err)
	} else if receipt.Action == certs.Renewed || receipt.Action == certs.Written {
		r.console.Say("certificates: %s", receipt)
	}
}
