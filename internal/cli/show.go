package cli

import (
	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/local/state"
)

type showCommand struct {
	*app
	runID  string
	export string
	dir    string
	output outputFlags
}

func (a *app) newShow() *cobra.Command {
	c := &showCommand{app: a, output: outputFlags{verbose: true}}
	cmd := &cobra.Command{
		Use:   "show CALL...",
		Short: "Print calls in full, or export them",
		Long: "Print a call's findings, diff, request, response and timings. " +
			"CALL is a number, last,\na range such as 8-12, or all, with RUN/ before it for another run.",
		Example: `  whdev show last
  whdev show 12 --export fixture > testdata/bare-pod.json
  whdev show all --export case --dir cases`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completer(offerCalls).complete,
		RunE:              c.run,
	}
	flags := cmd.Flags()
	runFlag(flags, &c.runID)
	flags.StringVar(&c.export, "export", "",
		"print it in this `form`: case (for whdev test), fixture (for replay -f), curl or review")
	flags.StringVar(&c.dir, "dir", "", "with --export case, save one case for each request in this `directory`")
	c.output.define(flags)
	return cmd
}

func (c *showCommand) run(cmd *cobra.Command, args []string) error {
	if c.dir != "" && c.export != replay.CaseFormat {
		return usagef("--dir is for --export %s", replay.CaseFormat)
	}
	dir, err := state.Locate()
	if err != nil {
		return err
	}
	selections, err := records.Select(dir, c.runID, args...)
	if err != nil {
		return err
	}

	first := selections[0]
	isOne := len(selections) == 1 && first.Count == 1
	switch {
	case c.dir != "":
		return c.saveCases(selections)
	case c.export != "" && !isOne:
		return usagef("--export prints one call; for several, write --export %s --dir DIRECTORY", replay.CaseFormat)
	case c.export != "":
		return first.Each(func(call *records.Call) error { return c.printExport(cmd.Context(), first.Run, call) })
	}
	return c.print(c.output, func(p printer) error { return showAll(p, selections) })
}

func showAll(p printer, selections []records.Selection) error {
	separator := ""
	show := func(call *records.Call) error {
		p.Printf("%s", separator)
		p.Full(call)
		if !p.JSON {
			separator = "\n"
		}
		return p.flush()
	}
	for _, selection := range selections {
		if err := selection.Each(show); err != nil {
			return err
		}
	}
	return nil
}
