package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/local/state"
)

type logsCommand struct {
	*app
	runID  string
	filter records.Filter
	follow bool
	output outputFlags
	// absent says which of the filter's names the run has in no call.
	absent string
}

func (a *app) newLogs() *cobra.Command {
	c := &logsCommand{app: a}
	cmd := &cobra.Command{
		Use:     "logs",
		Short:   "Print a run's recorded calls",
		Example: "  whdev logs --verdict failed --since 10m\n  whdev logs -f -o json",
		Args:    cobra.NoArgs,
		RunE:    c.run,
	}
	flags := cmd.Flags()
	runFlag(flags, &c.runID)
	flags.BoolVarP(&c.follow, "follow", "f", false, "go on printing new calls until the run ends")
	flags.StringVar(&c.filter.Webhook, "webhook", "",
		"only webhooks with this `text` in their name, or of this configuration")
	flags.StringVar(&c.filter.Kind, "kind", "", "only objects of this `kind`")
	flags.StringVarP(&c.filter.Namespace, "namespace", "n", "", "only the namespace of this `name`")
	flags.StringVar((*string)(&c.filter.Verdict), "verdict", "",
		"only this `verdict`: allowed, patched, denied, converted or failed")
	flags.StringVar(&c.filter.Finding, "finding", "", "only calls with a finding of this `code` or severity, or any")
	flags.Var((*moment)(&c.filter.Since), "since", "only calls after this time or age")
	flags.Var((*moment)(&c.filter.Until), "until", "only calls before this time or age")
	for _, name := range []string{"webhook", "kind", "namespace", "verdict", "finding"} {
		flag := flags.Lookup(name)
		flag.Value = &onlyOnce{Value: flag.Value}
	}
	c.output.defineWithVerbose(flags)
	return cmd
}

// onlyOnce refuses a second value, which would silently replace the first.
type onlyOnce struct {
	pflag.Value
	isSet bool
}

func (o *onlyOnce) Set(value string) error {
	if o.isSet {
		return errors.New("a filter takes one value")
	}
	o.isSet = true
	return o.Value.Set(value)
}

func verdicts() []string { return []string{"allowed", "patched", "denied", "converted", "failed"} }

func (c *logsCommand) run(cmd *cobra.Command, _ []string) error {
	if verdict := string(c.filter.Verdict); verdict != "" && !slices.Contains(verdicts(), verdict) {
		return usagef("--verdict %q: write allowed, patched, denied, converted or failed", verdict)
	}
	if err := c.filter.Check(); err != nil {
		return usageError{err}
	}
	dir, run, err := findRun(c.runID)
	if err != nil {
		return err
	}
	c.absent, err = c.filter.CheckAgainst(dir, run)
	if err != nil {
		return err
	}
	return c.print(c.output, func(p printer) error { return c.printCalls(cmd.Context(), p, dir, run.ID) })
}

func (c *logsCommand) printCalls(ctx context.Context, p printer, dir state.Dir, runID string) error {
	shown := 0
	printCall := func(entry records.Entry) error {
		if !c.filter.Picks(entry.Summary) {
			return ctx.Err()
		}
		shown++
		return cmp.Or(p.Entry(entry), ctx.Err())
	}
	printUpdate := func(update *records.Update) {
		if !p.JSON && len(update.Findings) == 0 {
			return
		}
		if call, err := records.Find(dir, runID, update.ID); err == nil && c.filter.Picks(&call.Summary) {
			p.Update(update)
		}
	}

	reader := records.NewReader(dir, runID)
	if c.follow {
		return reader.Follow(ctx, printCall, printUpdate, p.flush)
	}
	err := reader.Read(printCall, func(*records.Update) {})
	if err == nil && shown == 0 {
		c.say("Run %s has no such calls%s.", runID, c.absent)
	}
	return err
}

// moment is a time that may be written as an age, or as a time of today.
type moment time.Time

func (m *moment) Type() string   { return "time" }
func (m *moment) String() string { return "" }

func (m *moment) Set(value string) error {
	if age, err := time.ParseDuration(value); err == nil && age >= 0 {
		*m = moment(time.Now().Add(-age))
		return nil
	}
	today := time.Now().Format(time.DateOnly)
	for _, text := range []string{value, today + " " + value} {
		for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02 15:04", time.DateOnly} {
			if at, err := time.ParseInLocation(layout, text, time.Local); err == nil {
				*m = moment(at)
				return nil
			}
		}
	}
	return errors.New("write an age such as 10m, a time such as 14:30, or a date such as 2027-01-31T14:30:00Z")
}
