package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

type replayCommand struct {
	*sender
	edit, update, dryRun bool

	tally replayTally
	// updates are those of --update, by file.
	updates map[string][]replay.Update
}

func (a *app) newReplay() *cobra.Command {
	c := &replayCommand{updates: map[string][]replay.Update{}}
	cmd := &cobra.Command{
		Use:   "replay [CALL...] [-f FILE] [-- COMMAND...]",
		Short: "Send calls to the local webhook again, with no cluster and no deadline",
		Long: `Send recorded calls, fixtures, reviews or plain objects to the local webhook, and show what differs from
the recording. CALL is a number, last, a range such as 8-12, or all; the default is last. With COMMAND it runs
the webhook first. The status is 1 if a call fails, or if its verdict, denial or resulting object differs from
the recorded one.`,
		Example: `  whdev replay 8-12
  whdev replay -f pod.yaml --path /mutate
  whdev replay -f testdata -- go run .
  whdev logs --verdict denied -o json | whdev replay -f -`,
		ValidArgsFunction: completer(offerCalls).complete,
		RunE:              c.run,
	}
	flags := cmd.Flags()
	c.sender = a.newSender(flags)
	flags.BoolVar(&c.edit, "edit", false, "edit each request in $EDITOR first; a changed one is not compared")
	flags.BoolVar(&c.update, "update", false, "write the new answers into the fixtures that differ")
	flags.BoolVar(&c.dryRun, "dry-run", true, "mark the calls as dry runs; --dry-run=false sends them as recorded")
	cmd.MarkFlagsMutuallyExclusive("update", "edit")
	cmd.MarkFlagsMutuallyExclusive("update", "path")
	return cmd
}

func (c *replayCommand) run(cmd *cobra.Command, args []string) error {
	c.refusesStored = true
	items, err := c.openItems(cmd, args)
	if err != nil {
		return err
	}
	switch {
	case c.update:
		items, err = c.checkUpdatable(items)
	case c.edit:
		items, err = c.editAll(cmd.Context(), items)
	}
	if err != nil {
		return err
	}

	defer c.process.stop()
	player, err := c.startPlayer(cmd)
	if err != nil {
		return err
	}
	player.ForReal = !c.dryRun
	err = c.print(c.output, func(p printer) error { return c.play(cmd.Context(), p, player, items) })
	return c.finish(cmd.Context(), err)
}

func (c *replayCommand) checkUpdatable(items itemStream) (itemStream, error) {
	const advice = "--update rewrites fixtures, so name only their files with -f; whdev show --export fixture makes one"
	if !c.readsOnlyFiles {
		return nil, usagef(advice)
	}
	all, err := items.collect()
	if err == nil && !slices.ContainsFunc(all, func(item replay.Item) bool { return item.Fixture != nil }) {
		return nil, errors.New("there is no fixture in " + words.List(c.files) + "; " + advice)
	}
	return streamOf(all), err
}

// editAll comes before the webhook starts, since the editor needs the terminal.
func (c *replayCommand) editAll(ctx context.Context, items itemStream) (itemStream, error) {
	all, err := items.collect()
	if err != nil {
		return nil, err
	}
	for i, item := range all {
		edited, err := c.editItem(ctx, item)
		if err != nil {
			return nil, err
		}
		all[i] = edited.DetachedFrom(item)
	}
	return streamOf(all), nil
}

func (c *replayCommand) play(ctx context.Context, p printer, player replay.Player, items itemStream) error {
	return items(func(item replay.Item) error {
		if c.process.isWanted() { // the call before may have crashed it
			player.Await(ctx)
		}
		call := player.Play(ctx, item)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		c.count(item, call)
		call.ID = cmp.Or(call.ID, c.tally.calls)
		p.Call(call)
		return p.flush()
	})
}

func (c *replayCommand) count(item replay.Item, call *records.Call) {
	t := &c.tally
	t.calls++
	isOutdated := call.Replay.Changed || item.Recorded == nil
	switch {
	case call.Verdict == analyze.Failed || findings.HasError(call.Findings):
		t.failed++
	case c.update && item.Fixture != nil && isOutdated:
		t.changed++
		c.updates[item.Name] = append(c.updates[item.Name], replay.Update{Fixture: item.Fixture, Now: call})
	case call.Replay.Changed:
		t.changed++
	case item.Recorded == nil:
		t.uncompared++
	}
}

// finish gives the summary and the status, both from the tally. Stopped is why not every call was sent, or nil.
func (c *replayCommand) finish(ctx context.Context, stopped error) error {
	t := &c.tally
	if stopped != nil {
		if t.calls > 0 {
			c.say("Stopped after %s.", t)
		}
		if ctx.Err() != nil || isClosedOutput(stopped) {
			return errFound
		}
		return stopped
	}

	var errs []error
	for _, file := range slices.Sorted(maps.Keys(c.updates)) {
		err := replay.Rewrite(file, c.updates[file])
		if err == nil {
			c.say("Updated %s.", file)
			t.changed -= len(c.updates[file])
			t.updated += len(c.updates[file])
		}
		errs = append(errs, err)
	}
	c.say("%s.", t)
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if t.failed+t.changed > 0 {
		return errFound
	}
	return nil
}

// replayTally counts each call once at most, apart from calls itself.
type replayTally struct{ calls, failed, changed, updated, uncompared int }

func (t *replayTally) String() string {
	text := fmt.Sprintf("%s: %d failed, %d changed", words.Count(t.calls, "call"), t.failed, t.changed)
	if t.updated > 0 {
		text += fmt.Sprintf(", %d updated", t.updated)
	}
	if t.uncompared > 0 {
		text += fmt.Sprintf(", %d with no recording to compare with", t.uncompared)
	}
	return text
}
