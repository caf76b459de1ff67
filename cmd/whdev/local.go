package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/cli/settings"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/proxy"
)

// localFlags are what replay and check share: what to send, and to whom.
type localFlags struct {
	commandFlags
	files, webhooks      []string
	run, to, path        string
	verbose, showSecrets bool
	output               outputFormat

	project replay.Project
	// source is the run that the named calls are from, or else this project's latest.
	source records.Run
}

func (o *localFlags) define(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringArrayVarP(&o.files, "filename", "f", nil, "a `file`, directory or - with saved calls, reviews or plain objects; repeatable")
	f.StringVar(&o.path, "path", "", "the `path` to send to (default: the call's own, or that of the project's webhook for the object)")
	f.StringArrayVar(&o.webhooks, "webhooks", nil, "a `file` with the webhooks and CRDs that tell where an object goes (default: as for whdev up)")
	runFlag(f, &o.run)
	toFlag(f, &o.to, "the run's own, or ")
	o.commandFlags.define(f)
	outputFlag(f, &o.output)
	verboseFlag(f, &o.verbose)
	showSecretsFlag(f, &o.showSecrets)
}

// readProject finds the manifests that "whdev up" would.
func (o *localFlags) readProject(reader manifests.Reader) (err error) {
	var asUp upFlags
	flags := asUp.define()
	file, err := settings.Load(settings.File, flags)
	if err = errors.Join(err, file.Apply(flags)); err != nil {
		return err
	}
	sources, _ := asUp.OrProject() // most directories are no project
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
	dir, err := state.Locate()
	if err != nil || o.source.ID == "" {
		return nil
	}
	_ = records.NewReader(dir, o.source.ID).Read(func(e records.Entry) error { // what was read until an error still serves
		if e.Kind == kind && e.Type != proxy.Conversion && !slices.ContainsFunc(hooks, func(h proxy.Hook) bool { return h.Path == e.Path }) {
			hooks = append(hooks, e.Hook)
		}
		return nil
	}, func(*records.Update) {})
	return hooks
}

// items are the named calls and files, or else the latest call.
func (o *localFlags) items(cmd *cobra.Command, calls, command []string) (items []replay.Item, err error) {
	if err := o.validate(cmd.Flags(), command); err != nil {
		return nil, err
	}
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
		item.Request.Hook.Path = cmp.Or(o.project.Path, call.Path)
		o.source, items = cmp.Or(o.source, run), append(items, item)
	}
	if len(calls) == 0 && o.run != "" {
		if _, o.source, err = findRun(o.run); err != nil {
			return nil, err
		}
	} else if dir, err := state.Locate(); len(calls) == 0 && err == nil {
		o.source = records.RunFromHere(dir)
	}
	saved, err := o.project.Read(reader, o.files)
	return append(items, saved...), err
}

// player reaches the webhook. With a command it runs that, until stop.
func (o *localFlags) player(cmd *cobra.Command, command []string) (player replay.Player, err error) {
	if !o.showSecrets {
		player.Redactor = redact.New()
	}
	if player.Target, err = o.target(cmd, len(command) > 0); err != nil || len(command) == 0 {
		return player, err
	}
	err = o.start(cmd, command, &player, o.project.Input.CRDs, o.verbose)
	return player, err
}
