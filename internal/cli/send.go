package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/cli/settings"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/proxy"
)

// sender is what replay and check share: the calls to send, and the local webhook that gets them.
type sender struct {
	*app
	files       []string
	webhooks    []string
	helm        manifests.Helm
	runID       string
	to          string
	path        string
	showSecrets bool
	output      outputFlags
	process     webhookProcess

	// These are set by readItems.
	project replay.Project
	// source is the run that the named calls are from, or else this project's latest.
	source records.Run
}

func (a *app) newSender(flags *pflag.FlagSet) *sender {
	s := &sender{app: a, process: webhookProcess{app: a}}
	flags.StringArrayVarP(&s.files, "filename", "f", nil,
		"a `file`, directory, Helm chart or - with saved calls, reviews or plain objects; repeatable")
	flags.StringVar(&s.path, "path", "",
		"the `path` to send to (default: the call's own, or that of the project's webhook for the object)")
	flags.StringArrayVar(&s.webhooks, "webhooks", nil,
		"a `file` or Helm chart with the webhooks and CRDs that tell where an object goes (default: as for whdev up)")
	helmFlags(flags, &s.helm)
	runFlag(flags, &s.runID)
	toFlag(flags, &s.to, "the run's own, or ")
	s.process.define(flags)
	s.output.defineWithVerbose(flags)
	showSecretsFlag(flags, &s.showSecrets)
	return s
}

// readItems takes the command's arguments, and returns the named calls and files, or else the latest call.
func (s *sender) readItems(cmd *cobra.Command, args []string) ([]replay.Item, error) {
	calls, command := splitCommand(cmd, args)
	if err := s.process.setCommand(cmd.Flags(), command); err != nil {
		return nil, err
	}
	reader := manifests.NewReader(s.stdin)
	if err := s.readProject(reader); err != nil {
		return nil, err
	}
	if err := inherit(cmd, "to", "cert-dir"); err != nil {
		return nil, err
	}
	if len(calls) == 0 && len(s.files) == 0 {
		calls = []string{"last"}
	}
	recorded, err := s.readCalls(calls)
	if err != nil {
		return nil, err
	}
	saved, err := s.project.Read(reader.WithHelm(s.helm), s.files)
	return append(recorded, saved...), err
}

// readCalls also finds the source run, which without calls is the named one or this directory's latest.
func (s *sender) readCalls(names []string) (items []replay.Item, err error) {
	for _, name := range names {
		run, call, err := findCall(s.runID, name)
		if err != nil {
			return nil, err
		}
		item := replay.FromCall(fmt.Sprint("call ", call.ID), call)
		item.Request.Hook.Path = cmp.Or(s.project.Path, call.Path)
		items = append(items, item)
		s.source = cmp.Or(s.source, run)
	}
	if len(names) > 0 {
		return items, nil
	}
	if s.runID != "" {
		_, s.source, err = findRun(s.runID)
		return nil, err
	}
	if dir, err := state.Locate(); err == nil {
		s.source = records.RunFromHere(dir)
	}
	return nil, nil
}

// readProject reads the manifests that tell where an object goes.
func (s *sender) readProject(reader manifests.Reader) error {
	sources, err := sourcesOfUp()
	if err != nil {
		return err
	}
	areNamed := len(s.webhooks) > 0
	if areNamed {
		sources = manifests.Sources{Files: s.webhooks}
	}
	sources.Files = slices.DeleteFunc(sources.Files, func(name string) bool {
		isStdinOfUp := name == manifests.Stdin && !areNamed
		return name == "" || isStdinOfUp
	})

	if err := s.helm.Check(slices.Concat(sources.Files, s.files)); err != nil {
		return usageError{err}
	}
	sources.Helm = sources.Helm.With(s.helm)

	s.project = replay.Project{Recorded: s.recordedHooks}
	if s.path != "" {
		s.project.Path = path.Join("/", s.path)
	}
	s.project.Input, err = reader.Load(sources)
	if err != nil && !areNamed {
		s.say("Going on without the project's manifests: %v", err)
		return nil
	}
	return err
}

// sourcesOfUp are what "whdev up" without flags would read here.
func sourcesOfUp() (manifests.Sources, error) {
	var asUp upFlags
	flags := asUp.define()
	file, err := settings.Load(settings.File, flags)
	if err := errors.Join(err, file.Apply(flags)); err != nil {
		return manifests.Sources{}, err
	}
	sources, _ := asUp.Registered.OrProject() // most directories are no project
	return sources, nil
}

// recordedHooks are the admission webhooks that the source run has called for a kind.
func (s *sender) recordedHooks(kind string) (hooks []proxy.Hook) {
	if s.source.ID == "" {
		return nil
	}
	collect := func(entry records.Entry) error {
		isKnown := slices.ContainsFunc(hooks, func(hook proxy.Hook) bool { return hook.Path == entry.Path })
		if entry.Kind == kind && entry.Type != proxy.Conversion && !isKnown {
			hooks = append(hooks, entry.Hook)
		}
		return nil
	}
	// What was read until an error still serves.
	_ = records.NewReader(localRuns(), s.source.ID).Read(collect, func(*records.Update) {})
	return hooks
}

// startPlayer reaches the webhook. With a command it runs that until process.stop,
// which must follow even after an error.
func (s *sender) startPlayer(cmd *cobra.Command) (replay.Player, error) {
	target, err := s.target(cmd)
	if err != nil {
		return replay.Player{}, err
	}
	player := replay.Player{Target: target}
	if !s.showSecrets {
		player.Redactor = redact.New()
	}
	if s.process.isWanted() {
		err = s.process.start(cmd, &player, s.project.Input.CRDs, s.output.verbose)
	}
	return player, err
}
