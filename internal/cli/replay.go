package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

type replayCommand struct {
	*sender
	edit   bool
	dryRun bool
}

func (a *app) newReplay() *cobra.Command {
	c := &replayCommand{}
	cmd := &cobra.Command{
		Use:   "replay [CALL...] [-f FILE] [-- COMMAND...]",
		Short: "Send calls to the local webhook again, with no cluster and no deadline",
		Long: `Send recorded calls, fixtures, reviews or plain objects to the local webhook, and show what differs from
the recording. With no argument it sends the latest call. With COMMAND it runs the webhook first.
The status is 1 if a call fails or a fixture's outcome has changed.`,
		Example: `  whdev replay 12
  whdev replay -f pod.yaml --path /mutate
  whdev replay -f testdata -- go run .`,
		ValidArgsFunction: completer(offerCalls).complete,
		RunE:              c.run,
	}
	flags := cmd.Flags()
	c.sender = a.newSender(flags)
	flags.BoolVar(&c.edit, "edit", false, "edit each request in $EDITOR first")
	flags.BoolVar(&c.dryRun, "dry-run", true, "mark the calls as dry runs; --dry-run=false sends them as recorded")
	return cmd
}

func (c *replayCommand) run(cmd *cobra.Command, args []string) error {
	items, err := c.readItems(cmd, args)
	if err != nil {
		return err
	}
	if c.edit {
		for i := range items {
			items[i], err = c.editItem(cmd.Context(), items[i])
			if err != nil {
				return err
			}
		}
	}
	defer c.process.stop()
	player, err := c.startPlayer(cmd)
	if err != nil {
		return err
	}
	player.ForReal = !c.dryRun
	return c.print(c.output, func(p printer) error { return c.play(cmd.Context(), p, player, items) })
}

func (c *replayCommand) play(ctx context.Context, p printer, player replay.Player, items []replay.Item) error {
	var failed, changed int
	for i, item := range items {
		if c.process.isWanted() { // the call before may have crashed it
			player.Await(ctx)
		}
		call := player.Play(ctx, item)
		if ctx.Err() != nil {
			return errFound
		}
		call.ID = cmp.Or(call.ID, i+1)
		p.Call(call)
		if err := p.flush(); err != nil {
			return err
		}
		switch {
		case call.Verdict == analyze.Failed || findings.HasError(call.Findings):
			failed++
		case item.Fixture && call.Replay.Changed:
			changed++
		}
	}
	if len(items) > 1 {
		c.say("%s: %d failed, %d changed from their fixtures.", words.Count(len(items), "call"), failed, changed)
	}
	if failed > 0 || changed > 0 {
		return errFound
	}
	return nil
}
