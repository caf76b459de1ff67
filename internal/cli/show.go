package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/proxy"
)

type showCommand struct {
	*app
	runID  string
	export string
	output outputFlags
}

func (a *app) newShow() *cobra.Command {
	c := &showCommand{app: a, output: outputFlags{verbose: true}}
	cmd := &cobra.Command{
		Use:   "show CALL",
		Short: "Print one call in full, or export it",
		Long: "Print a call's findings, diff, request, response and timings. " +
			"CALL is a number, last, or RUN/NUMBER.",
		Example:           "  whdev show last\n  whdev show 12 --export fixture > testdata/bare-pod.json",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completer(offerCalls).complete,
		RunE:              c.run,
	}
	flags := cmd.Flags()
	runFlag(flags, &c.runID)
	flags.StringVar(&c.export, "export", "", "print it in this `form`: fixture (for replay -f), curl or review")
	c.output.define(flags)
	return cmd
}

func (c *showCommand) run(cmd *cobra.Command, args []string) error {
	run, call, err := findCall(c.runID, args[0])
	if err != nil {
		return err
	}
	if c.export != "" {
		return c.printExport(cmd.Context(), run, call)
	}
	return c.print(c.output, func(p printer) error {
		p.Full(call)
		return nil
	})
}

func (c *showCommand) printExport(ctx context.Context, run records.Run, call *records.Call) error {
	target, err := proxy.ParseTarget(run.To, nil)
	if err != nil {
		return err
	}
	text, err := replay.Export(ctx, call, c.export, target)
	if err != nil {
		return usageError{err}
	}
	if call.Redacted {
		c.say("%s", replay.RedactedNote)
	}
	_, err = c.stdout.Write(text)
	return err
}
