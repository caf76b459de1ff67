package cli

import (
	"path"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/registration/planner"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/internal/workload"
	"github.com/whdev/whdev/proxy"
)

// sender is what replay and check share: the calls to send, and the local webhook that gets them.
type sender struct {
	recipient
	files    []string
	webhooks []string
	helm     manifests.Helm
	runID    string
	path     string
	// refusesStored makes an error of objects that come straight from a cluster.
	refusesStored bool

	// These are set by openItems.
	project replay.Project
	// registered is what "whdev up" would register here.
	registered     planner.Request
	readsOnlyFiles bool
}

func (a *app) newSender(flags *pflag.FlagSet) *sender {
	s := &sender{recipient: a.newRecipient()}
	flags.StringArrayVarP(&s.files, "filename", "f", nil,
		"a `file`, directory, Helm chart or - with saved calls, reviews or plain objects; repeatable")
	flags.StringVar(&s.path, "path", "",
		"the `path` to send to (default: the call's own, or that of the project's webhook for the object)")
	flags.StringArrayVar(&s.webhooks, "webhooks", nil,
		"a `file` or Helm chart with the webhooks and CRDs that tell where an object goes (default: as for whdev up)")
	helmFlags(flags, &s.helm)
	runFlag(flags, &s.runID)
	s.define(flags)
	s.process.defineWrites(flags)
	return s
}

// readItems is openItems for a command that needs all the items first.
func (s *sender) readItems(cmd *cobra.Command, args []string) ([]replay.Item, error) {
	items, err := s.openItems(cmd, args)
	if err != nil {
		return nil, err
	}
	return items.collect()
}

// openItems takes the command's arguments, and returns the named calls and files, or else the latest call.
func (s *sender) openItems(cmd *cobra.Command, args []string) (itemStream, error) {
	calls, err := s.takeCommand(cmd, args)
	if err != nil {
		return nil, err
	}
	reader := manifests.NewReader(&interruptible{ctx: cmd.Context(), from: s.stdin})
	if err := s.readProject(reader); err != nil {
		return nil, err
	}
	if err := inherit(cmd, "to", "cert-dir"); err != nil {
		return nil, err
	}
	if len(calls) == 0 && len(s.files) == 0 {
		calls = []string{"last"}
	}
	s.readsOnlyFiles = len(calls) == 0 && !slices.Contains(s.files, manifests.Stdin)
	recorded, err := s.openCalls(calls)
	if err != nil {
		return nil, err
	}
	saved, err := s.openFiles(reader.WithHelm(s.helm))
	return concatenated(append(recorded, saved...)), err
}

// takeCommand returns the arguments that name calls.
func (s *sender) takeCommand(cmd *cobra.Command, args []string) (calls []string, err error) {
	flags := cmd.Flags()
	calls, s.process.command = splitCommand(cmd, args)
	// The value of --workload arrives as an argument if it follows after a space.
	if at := slices.IndexFunc(calls, workload.IsRef); at >= 0 && flags.Changed("workload") {
		s.process.launch.Workload = calls[at]
		calls = slices.Concat(calls[:at], calls[at+1:])
	}
	if err := s.process.checkUnused(flags, s.process.selection.FlagNames()...); err != nil {
		return nil, err
	}
	return calls, s.process.checkSandbox()
}

// readProject reads the manifests that tell where an object goes.
func (s *sender) readProject(reader manifests.Reader) error {
	asUp, err := flagsOfUp()
	if err != nil {
		return err
	}
	options := planner.Options{
		Only: asUp.Registered.Only, Intercept: asUp.Registered.Intercept, Namespaces: asUp.Registered.Namespaces,
	}
	sources, _ := asUp.Registered.OrProject() // most directories are no project
	areNamed := len(s.webhooks) > 0
	if areNamed {
		sources = manifests.Sources{Files: s.webhooks}
		options.Only = nil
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
	s.registered, _ = planner.NewRequest(options, s.project.Input) // calls can be sent without any webhook's manifest
	s.registered.Input = s.project.Input
	if err != nil && !areNamed {
		s.say("Going on without the project's manifests: %v", err)
		return nil
	}
	return err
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
	return s.reach(cmd, s.registered)
}
