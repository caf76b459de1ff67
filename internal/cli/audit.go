package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/cli/settings"
	"github.com/whdev/whdev/internal/diagnose/audit"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/planner"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// maxConcurrency is as many connections as whdev keeps to a webhook.
const maxConcurrency = 64

type auditCommand struct {
	recipient
	sources manifests.Sources
	options audit.Options
	// project is what "whdev up" would do here without flags.
	project *upFlags
}

func (a *app) newAudit() *cobra.Command {
	c := &auditCommand{recipient: a.newRecipient()}
	cmd := &cobra.Command{
		Use:   "audit [-n NAMESPACE | -A] [-- COMMAND...]",
		Short: "Find the cluster's objects that the local webhook would deny or change",
		Long: `List the objects that the webhooks' rules name, and send each to the local webhook as a dry run: an
UPDATE where the rules have one, and otherwise a CREATE. Nothing is written or registered. Without COMMAND it
sends to the webhook that is running, or else starts the command of ` + settings.File + `.
The status is 1 if an object is denied, a call fails, or a kind cannot be listed.`,
		Example: `  whdev audit -A -- go run ./cmd
  whdev audit -n shop --validate pods=/validate --to 8080
  whdev audit -A -o json | jq -r 'select(.verdict == "denied") | .name'`,
		RunE: c.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	o := &c.options
	inputFlags(flags, &c.sources)
	flags.StringSliceVar(&o.Only, "only", nil, "only the configurations or webhooks of these `names`")
	flags.StringSliceVar(&o.Skip, "skip", nil,
		"leave out the resources or API groups of these `names`: events,metrics.k8s.io")
	flags.StringSliceVarP(&o.Namespaces, "namespace", "n", nil,
		"audit the namespaces of these `names` (default: the context's, and the cluster-scoped objects)")
	flags.BoolVarP(&o.AllNamespaces, "all-namespaces", "A", false,
		"audit the whole cluster, with its system namespaces")
	flags.BoolVar(&o.PrefersCreate, "create", false, "send each object as a CREATE wherever the rules have one")
	flags.StringVar(&o.User, "claim-user", "", "the `user` whom the requests claim to be from (default: you)")
	flags.StringSliceVar(&o.Groups, "claim-group", nil, "the `names` of that user's groups")
	flags.IntVar(&o.Concurrency, "concurrency", audit.DefaultConcurrency, "the `number` of objects to send at once")
	c.define(flags)
	flags.Lookup("verbose").Usage = "show every group, whole diffs, and the output of COMMAND"
	cmd.MarkFlagsMutuallyExclusive("namespace", "all-namespaces")
	return cmd
}

func (c *auditCommand) run(cmd *cobra.Command, args []string) error {
	if err := c.readFlags(cmd, args); err != nil {
		return err
	}
	request, err := c.readInput()
	if err != nil {
		return err
	}
	client, err := c.connect(cmd)
	if err != nil {
		return err
	}
	if len(request.Local()) > 0 {
		request, err = c.withInstalledRules(cmd.Context(), client, request)
		if err != nil {
			return err
		}
	}
	auditor, err := audit.New(cmd.Context(), client, request.Input, c.options)
	if err != nil {
		return err
	}

	defer c.process.stop()
	c.process.readOnly = client
	player, err := c.reachWebhook(cmd, request)
	if err != nil {
		return err
	}
	c.say("%s", auditor.Describe())
	return c.print(c.output, func(p printer) error { return c.report(cmd, p, auditor, player) })
}

// readFlags puts the command line over whdev.yaml.
func (c *auditCommand) readFlags(cmd *cobra.Command, args []string) (err error) {
	flags := cmd.Flags()
	own, command := splitCommand(cmd, args)
	if err := takeOptionalValues(flags, own); err != nil {
		return err
	}
	c.process.command = command
	c.project, err = flagsOfUp()
	if err != nil {
		return err
	}
	overruled := overruledBy(flags)
	inherited := slices.DeleteFunc([]string{
		"filename", "values", "set", "release", "mutate", "validate", "review-version", "only",
		"namespace", "all-namespaces", "to", "cert-dir",
	}, func(name string) bool { return slices.Contains(overruled, name) })
	if err := inherit(cmd, inherited...); err != nil {
		return err
	}

	switch {
	case c.options.Concurrency < 1 || c.options.Concurrency > maxConcurrency:
		return usagef("--concurrency must be from 1 to %d", maxConcurrency)
	case flags.Changed("namespace") && len(c.options.Namespaces) == 0:
		return usagef("-n needs a namespace's name; leave it out for the context's")
	case c.options.User == "" && len(c.options.Groups) > 0:
		return usagef("--claim-group needs --claim-user")
	}
	if err := c.sources.CheckSources(); err != nil {
		return usageError{err}
	}
	if len(c.project.Process.Command) > 0 {
		return nil
	}
	return c.process.checkUnused(flags)
}

func (c *auditCommand) readInput() (planner.Request, error) {
	sources, err := c.sources.OrProject()
	if taken := c.project.Registered.Local(); err != nil && len(taken) > 0 {
		options := planner.Options{Intercept: taken, Only: c.options.Only, Namespaces: c.options.Namespaces}
		return planner.NewRequest(options, &manifests.Input{})
	}
	if err != nil {
		return planner.Request{}, err
	}
	reader := manifests.NewReader(c.stdin)
	if c.process.isWanted() || len(c.project.Process.Command) > 0 {
		reader = reader.RunningProject()
	}
	input, err := reader.Load(sources)
	if err != nil {
		return planner.Request{}, err
	}
	options := planner.Options{Sources: sources, Only: c.options.Only, Namespaces: c.options.Namespaces}
	return planner.NewRequest(options, input)
}

// withInstalledRules is for a project that has no manifests, and whose whdev.yaml names what is installed.
func (c *auditCommand) withInstalledRules(
	ctx context.Context, client *kube.Client, request planner.Request,
) (planner.Request, error) {
	c.say("The rules are those of %s, as installed.", words.List(request.Local()))
	request, err := planner.Resolve(ctx, client, request)
	if err != nil {
		return request, err
	}
	request.Input.Configurations, err = request.Intercepted(ctx, client)
	return request, err
}

// connect passes over the project's sandbox, which would be empty.
func (c *auditCommand) connect(cmd *cobra.Command) (*kube.Client, error) {
	client, err := connect(cmd, &c.process.selection)
	if !c.project.Sandbox || !c.process.selection.IsZero() {
		return client, err
	}
	if errors.Is(err, kube.ErrNoCluster) {
		return nil, fmt.Errorf("the sandbox of %s starts empty, so audit needs a cluster, and %w", settings.File, err)
	}
	if err == nil {
		c.say("The sandbox of %s starts empty, so audit reads context %s.", settings.File, client.ContextName())
	}
	return client, err
}

// reachWebhook starts the project's command if the user has named none, and no webhook is running.
func (c *auditCommand) reachWebhook(cmd *cobra.Command, request planner.Request) (replay.Player, error) {
	c.source = records.RunFromHere(localRuns())
	projectCommand := c.project.Process.Command
	if !c.process.isWanted() && len(projectCommand) > 0 {
		hasCommandFlags := c.process.checkUnused(cmd.Flags()) != nil
		if hasCommandFlags || !c.isRunning(cmd) {
			c.say("Starting the command of %s: %s", settings.File, shellquote.Join(projectCommand...))
			c.process.command = projectCommand
		}
	}

	player, err := c.reach(cmd, request)
	if err == nil && !player.Target.Listening(cmd.Context()) {
		err = fmt.Errorf("nothing is listening on %s; start the webhook, give its address with --to, "+
			"or add its command: whdev audit ... -- COMMAND", player.Target.Address())
	}
	return player, err
}

func (c *auditCommand) report(cmd *cobra.Command, p printer, auditor *audit.Auditor, player replay.Player) error {
	line := &progressLine{app: c.app, isTerminal: term.IsTerminal(c.stderr), shownAt: time.Now()}
	watcher := audit.Watcher{Progress: line.show}
	if p.JSON {
		watcher.Call = func(call *records.Call) error {
			line.erase()
			p.Call(call)
			return p.flush()
		}
	}
	summary := auditor.Run(cmd.Context(), player, watcher)
	line.erase()
	c.process.stop() // so that its last lines come before the report

	p.Audit(summary)
	err := p.flush()
	if p.JSON {
		c.say("%s", term.AuditCounts(summary))
	}
	switch {
	case err != nil && !isClosedOutput(err):
		return fmt.Errorf("writing the output: %w", err)
	case !summary.Passed:
		return errFound
	}
	return nil
}
