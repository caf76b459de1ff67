package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/findings"
	"github.com/whdev/whdev/internal/guard"
	"github.com/whdev/whdev/internal/manifests"
	"github.com/whdev/whdev/internal/records"
	"github.com/whdev/whdev/internal/redact"
	"github.com/whdev/whdev/internal/reload"
	"github.com/whdev/whdev/internal/replay"
	"github.com/whdev/whdev/internal/settings"
	"github.com/whdev/whdev/internal/term"
	"github.com/whdev/whdev/proxy"
)

// localFlags are what replay and check share: what to send, and to whom.
type localFlags struct {
	files, webhooks        []string
	run, to, path, certDir string
	verbose, showSecrets   bool
	output                 outputFormat

	project replay.Project
}

func (o *localFlags) define(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringArrayVarP(&o.files, "filename", "f", nil, "a `file`, folder or - with saved calls, reviews or plain objects; repeatable")
	f.StringVar(&o.path, "path", "", "the `path` to send to (default: the call's own, or that of the project's webhook for the object)")
	f.StringArrayVar(&o.webhooks, "webhooks", nil, "a `file` with the webhooks and CRDs that tell where an object goes (default: as for whdev up)")
	runFlag(f, &o.run)
	toFlag(f, &o.to, "the run's own, or ")
	certDirFlag(f, &o.certDir)
	outputFlag(f, &o.output)
	verboseFlag(f, &o.verbose)
	showSecretsFlag(f, &o.showSecrets)
}

func parseTarget(address string) (*proxy.Target, error) {
	target, err := proxy.ParseTarget(address, nil)
	if err != nil {
		return nil, usageError{err}
	}
	if target.Loopback() {
		return target, nil
	}
	ca, err := loadCA()
	if err != nil {
		return nil, err
	}
	return proxy.ParseTarget(address, ca.PEM)
}

// readProject finds the manifests that "whdev up" would.
func (o *localFlags) readProject(reader manifests.Reader) (err error) {
	var asUp upFlags
	flags := asUp.define()
	file, err := settings.Load(settings.File, flags)
	if err = errors.Join(err, file.Apply(flags)); err != nil {
		return err
	}
	sources, _ := asUp.OrProject() // most folders are no project
	if len(o.webhooks) > 0 {
		sources = manifests.Sources{Files: o.webhooks}
	}
	sources.Files = slices.DeleteFunc(sources.Files, func(name string) bool { return name == "" || name == manifests.Stdin && len(o.webhooks) == 0 })
	o.project = replay.Project{Recorded: o.recordedHooks}
	if o.path != "" {
		o.project.Path = path.Join("/", o.path)
	}
	if o.project.Input, err = reader.Load(sources); err != nil && len(o.webhooks) == 0 {
		say("Going on without the project's manifests: %v", err)
		return nil
	}
	return err
}

func (o *localFlags) recordedHooks(kind string) (hooks []proxy.Hook) {
	dir, run, err := findRun(o.run)
	if err != nil {
		return nil
	}
	_ = records.NewReader(dir, run.ID).Read(func(e records.Entry) error { // what was read until an error still serves
		if e.Kind == kind && e.Type != proxy.Conversion && !slices.ContainsFunc(hooks, func(h proxy.Hook) bool { return h.Path == e.Path }) {
			hooks = append(hooks, e.Hook)
		}
		return nil
	}, func(*records.Update) {})
	if len(hooks) > 0 {
		o.to = cmp.Or(o.to, run.To)
	}
	return hooks
}

// items are the named calls and files, or else the latest call.
func (o *localFlags) items(cmd *cobra.Command, calls []string) (items []replay.Item, err error) {
	reader := manifests.NewReader(os.Stdin)
	if err := o.readProject(reader); err != nil {
		return nil, err
	}
	if err := inherit(cmd, "to", "cert-dir"); err != nil {
		return nil, err
	}
	if len(calls)+len(o.files) == 0 {
		calls = []string{"last"}
	}
	for _, name := range calls {
		run, call, err := findCall(o.run, name)
		if err != nil {
			return nil, err
		}
		item := replay.FromCall(fmt.Sprint("call ", call.ID), call)
		item.Request.Hook.Path, o.to = cmp.Or(o.project.Path, call.Path), cmp.Or(o.to, run.To)
		items = append(items, item)
	}
	saved, err := o.project.Read(reader, o.files)
	return append(items, saved...), err
}

// player reaches the webhook. With a command it runs that, until stop.
func (o *localFlags) player(ctx context.Context, command []string) (player replay.Player, stop func(), err error) {
	if !o.showSecrets {
		player.Hide = redact.New()
	}
	if player.Target, err = parseTarget(o.to); err != nil || len(command) == 0 {
		return player, func() {}, err
	}
	receipt, err := ensureCerts(o.certDir)
	if err != nil {
		return player, nil, err
	}
	watchman, err := guard.Start()
	if err != nil {
		return player, nil, err
	}
	supervisor, halt, err := reload.Serve(ctx, reload.Options{
		Command: command, Proxy: proxy.New(ctx, player.Target, proxy.Stages{}), Report: quiet{o.verbose, player.Hide}, Tree: watchman.Tree,
	}, reload.Environment(receipt.Dir, player.Target))
	if err != nil {
		return player, nil, err
	}
	player.Consult = supervisor.Consult
	return player, func() { halt(); watchman.Close() }, nil
}

// quiet shows a build's output, and the webhook's own only on request, since
// a check makes it print a trace for each variant.
type quiet struct {
	verbose bool
	hide    *redact.Redactor
}

func (q quiet) Say(format string, args ...any) { say(format, args...) }
func (q quiet) Warn(string, ...any)            {}
func (q quiet) Finding(f findings.Finding)     { (&term.Printer{Out: os.Stderr}).Finding(f, "") }

func (q quiet) Output(from, line string) {
	if q.verbose || from == "build" {
		say("%s | %s", from, q.hide.Text(line))
	}
}
