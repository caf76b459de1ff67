package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

type replayFlags struct {
	localFlags
	edit, dryRun bool
}

func newReplay() *cobra.Command {
	var o replayFlags
	cmd := &cobra.Command{
		Use:   "replay [CALL...] [-f FILE] [-- COMMAND...]",
		Short: "Send calls to the local webhook again, with no cluster and no deadline",
		Long: `Send recorded calls, fixtures, reviews or plain objects to the local webhook, and show what differs from
the recording. With no argument it sends the latest call. With COMMAND it runs the webhook first.
The status is 1 if a call fails or a fixture's outcome has changed.`,
		Example: "  whdev replay 12\n  whdev replay -f pod.yaml --path /mutate\n  whdev replay -f testdata -- go run .",
		RunE:    o.replay,
	}
	o.define(cmd)
	cmd.Flags().BoolVar(&o.edit, "edit", false, "edit each request in $EDITOR first")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", true, "mark the calls as dry runs; --dry-run=false sends them as recorded")
	return cmd
}

func (o *replayFlags) replay(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	calls, command := splitCommand(cmd, args)
	items, err := o.items(cmd, calls, command)
	for i := 0; o.edit && err == nil && i < len(items); i++ {
		items[i], err = edit(ctx, items[i])
	}
	if err != nil {
		return err
	}
	defer o.stop()
	player, err := o.player(cmd, command)
	if err != nil {
		return err
	}
	player.ForReal = !o.dryRun
	return printing(o.output, o.verbose, func(p *term.Printer, flush func() error) error {
		failed, changed := 0, 0
		for i, item := range items {
			if len(command) > 0 { // the call before may have crashed it
				player.Await(ctx)
			}
			call := player.Play(ctx, item)
			if ctx.Err() != nil {
				return errFound
			}
			call.ID = cmp.Or(call.ID, i+1)
			if p.Call(call); isBad(call) {
				failed++
			} else if item.Fixture && call.Replay.Changed {
				changed++
			}
			if err := flush(); err != nil {
				return err
			}
		}
		if len(items) > 1 {
			say("%s: %d failed, %d changed from their fixtures.", words.Count(len(items), "call"), failed, changed)
		}
		if failed+changed > 0 {
			return errFound
		}
		return nil
	})
}

// edit keeps the user's text if it does not parse, so that no work is lost.
func edit(ctx context.Context, item replay.Item) (replay.Item, error) {
	editor, err := shellquote.Split(cmp.Or(os.Getenv("VISUAL"), os.Getenv("EDITOR"), "vi"))
	if err != nil || len(editor) == 0 {
		return item, errors.New("$EDITOR is no command; set it to one, as in EDITOR='code --wait'")
	}
	dir, err := os.MkdirTemp("", "whdev-edit-")
	if err != nil {
		return item, err
	}
	file := filepath.Join(dir, "request.yaml")
	if err := os.WriteFile(file, []byte(item.Text()+"\n"), 0o600); err != nil {
		return item, err
	}
	run := exec.CommandContext(ctx, editor[0], append(editor[1:], file)...)
	run.Stdin, run.Stdout, run.Stderr = os.Stdin, os.Stderr, os.Stderr
	if err := run.Run(); err != nil {
		return item, errors.Join(fmt.Errorf("running the editor %s: %w; name another in $EDITOR", editor[0], err), os.RemoveAll(dir))
	}
	text, err := manifests.ReadFile(file)
	if err == nil {
		item, err = item.Edited(text)
	}
	if err != nil {
		return item, fmt.Errorf("%w; your text is kept in %s", err, file)
	}
	return item, os.RemoveAll(dir)
}
