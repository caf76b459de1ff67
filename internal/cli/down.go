package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/ui/term"
)

type downCommand struct {
	*app
	selection kube.Selection
	output    outputFlags
}

func (a *app) newDown() *cobra.Command {
	c := &downCommand{app: a}
	cmd := &cobra.Command{
		Use:               "down [RUN]",
		Short:             "Remove every dead run from a cluster, or one run even if it is alive",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completer(offerClusterRuns).complete,
		RunE:              c.run,
	}
	clusterFlags(cmd.Flags(), &c.selection)
	c.output.define(cmd.Flags())
	return cmd
}

func (c *downCommand) run(cmd *cobra.Command, args []string) error {
	found, err := listRuns(cmd, &c.selection)
	if err != nil {
		return err
	}
	chosen, err := c.choose(found, args)
	if err != nil {
		return err
	}
	return c.print(c.output, func(p printer) error {
		var errs []error
		for _, run := range chosen {
			errs = append(errs, c.remove(cmd.Context(), p, found, run))
		}
		repairs, err := registration.Repair(cmd.Context(), found.client, found.CRDs)
		for _, repair := range repairs {
			c.say("%s.", repair)
		}
		return errors.Join(append(errs, err)...)
	})
}

// choose returns the generations of the named run, or without a name the dead runs.
func (c *downCommand) choose(found clusterRuns, args []string) ([]inventory.Run, error) {
	contextName := found.client.ContextName()
	if len(args) == 0 {
		dead := slices.DeleteFunc(slices.Clone(found.Runs), func(run inventory.Run) bool { return run.Alive })
		if len(dead) == 0 {
			c.say("No dead runs in context %s, and %s.", contextName, words.Count(len(found.Runs), "live run"))
		}
		return dead, nil
	}
	named := slices.DeleteFunc(slices.Clone(found.Runs), func(run inventory.Run) bool { return run.ID() != args[0] })
	if len(named) == 0 {
		return nil, fmt.Errorf("context %s has no run %q; whdev status lists its runs", contextName, args[0])
	}
	return named, nil
}

func (c *downCommand) remove(ctx context.Context, p printer, found clusterRuns, run inventory.Run) error {
	foreign, err := run.Remove(ctx, found.client, found.user)
	if err != nil {
		return err
	}
	if len(foreign) > 0 {
		c.say("The undo plan of run %s also names %s, which is not the run's own and stays.",
			run.ID(), words.List(foreign))
	}
	if p.JSON {
		p.Printf("%s", runLine("removed", run))
	} else {
		p.Printf("removed run %s\n", term.Clean(run.ID()))
	}
	return nil
}
