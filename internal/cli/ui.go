package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/ui/inspector"
)

type uiCommand struct {
	*app
	runID   string
	address string
	to      string
}

func (a *app) newUI() *cobra.Command {
	c := &uiCommand{app: a}
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Open the inspector on recorded runs",
		Args:  cobra.NoArgs,
		RunE:  c.run,
	}
	flags := cmd.Flags()
	runFlag(flags, &c.runID)
	flags.StringVar(&c.address, "ui", "", "the loopback `address` or port to serve on (default: a free port)")
	toFlag(flags, &c.to, "each run's own, or ")
	return cmd
}

func (c *uiCommand) run(cmd *cobra.Command, _ []string) error {
	if _, err := inspector.ParseAddress(c.address); err != nil {
		return usageError{err}
	}
	dir, run, err := findRun(c.runID)
	if err != nil {
		return err
	}
	options := inspector.Options{Dir: dir, Run: run.ID}
	if c.to != "" {
		options.Target, err = parseTarget(c.to)
		if err != nil {
			return err
		}
	}
	server, err := inspector.Start(c.address, options)
	if err != nil {
		return err
	}
	defer server.Close()
	c.say("Run %s and the others are at this address, until Ctrl-C:", run.ID)
	if _, err := fmt.Fprintln(c.stdout, server.URL); err != nil {
		return err
	}
	<-cmd.Context().Done()
	return nil
}
