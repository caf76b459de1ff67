package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/check"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/ui/term"
)

type checkFlags struct {
	localFlags
	save string
}

func newCheck() *cobra.Command {
	var o checkFlags
	cmd := &cobra.Command{
		Use:   "check [CALL...] [-f FILE] [-- COMMAND...]",
		Short: "Find bugs by sending the local webhook awkward variants of a call",
		Long: `Send dry-run variants of calls or plain objects: optional fields missing, generateName, DELETE, an unknown
field, the webhook's own output, and round trips through each version. Each distinct failure is reported
once, and its smallest input is saved for whdev replay. With COMMAND it runs the webhook, restarts it
after a crash, and names the line that failed.`,
		Example: "  whdev check last\n  whdev check -f pod.yaml --path /mutate -- python app.py",
		RunE:    o.check,
	}
	o.define(cmd)
	cmd.Flags().StringVar(&o.save, "save", "", "the `directory` for the inputs that fail (default: one beside the records)")
	return cmd
}

// progress rewrites one line of a terminal, and elsewhere writes one now and then.
func progress() (show func(done, total int, doing string), erase func()) {
	var last time.Time
	format, every, erase := "%d/%d %s\n", 2*time.Second, func() {}
	if term.IsTerminal(os.Stderr) {
		format, every, erase = "\r\x1b[K%d/%d %s", 50*time.Millisecond, func() { fmt.Fprint(os.Stderr, "\r\x1b[K") }
	}
	return func(done, total int, doing string) {
		if time.Since(last) > every {
			last = time.Now()
			fmt.Fprintf(os.Stderr, format, done, total, words.Cut(term.Clean("trying the call "+doing), 66))
		}
	}, erase
}

func (o *checkFlags) check(cmd *cobra.Command, args []string) error {
	calls, command := splitCommand(cmd, args)
	items, err := o.items(cmd, calls, command)
	if err != nil {
		return err
	}
	if o.save == "" {
		dir, err := state.Locate()
		if err != nil {
			return err
		}
		o.save = filepath.Join(string(dir), "checks")
	}
	defer o.stop()
	player, err := o.player(cmd, command)
	if err != nil {
		return err
	}
	show, erase := progress()
	checker, start, count := &check.Checker{Player: player, CRD: o.project.CRD, Progress: show}, time.Now(), 0
	return printing(o.output, o.verbose, func(p *term.Printer, flush func() error) error {
		for _, item := range items {
			if item.Redacted {
				say("%s: %s", item.Name, replay.RedactedNote)
			}
			failures, err := checker.Check(cmd.Context(), item)
			erase()
			for _, failure := range failures {
				count++
				file, saveErr := failure.Save(o.save)
				failure.Call.Replay = &records.Replay{Of: item.Name + ", " + failure.Variant}
				if err = errors.Join(err, saveErr); saveErr == nil {
					failure.Call.Replay.Note = "again: " + shellquote.Join("whdev", failure.Command, "--to", player.Target.String(), "-f", file)
					failure.Call.Replay.Saved = file
				}
				p.Call(failure.Call)
			}
			if err = errors.Join(err, flush()); err != nil {
				return err
			}
		}
		say("%s in %s, which took %s.", words.Count(count, "failure"), words.Count(checker.Calls, "call"), words.Duration(time.Since(start)))
		if count > 0 {
			return errFound
		}
		return nil
	})
}
