package cli

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/check"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

type checkCommand struct {
	*sender
	saveDir string
}

func (a *app) newCheck() *cobra.Command {
	c := &checkCommand{}
	cmd := &cobra.Command{
		Use:   "check [CALL...] [-f FILE] [-- COMMAND...]",
		Short: "Find bugs by sending the local webhook awkward variants of a call",
		Long: `Send dry-run variants of calls or plain objects: optional fields missing, generateName, DELETE, an
unknown field, the webhook's own output, every field of the schema filled, and round trips through each
version. Each distinct failure is reported once, and its smallest input is saved for whdev replay. With
COMMAND it runs the webhook, restarts it after a crash, and names the line that failed.`,
		Example:           "  whdev check last\n  whdev check -f pod.yaml --path /mutate -- python app.py",
		ValidArgsFunction: completer(offerCalls).complete,
		RunE:              c.run,
	}
	flags := cmd.Flags()
	c.sender = a.newSender(flags)
	flags.StringVar(&c.saveDir, "save", "",
		"the `directory` for the inputs that fail (default: one beside the records)")
	return cmd
}

func (c *checkCommand) run(cmd *cobra.Command, args []string) error {
	items, err := c.readItems(cmd, args)
	if err != nil {
		return err
	}
	if c.saveDir == "" {
		dir, err := state.Locate()
		if err != nil {
			return err
		}
		c.saveDir = filepath.Join(string(dir), "checks")
	}
	defer c.process.stop()
	player, err := c.startPlayer(cmd)
	if err != nil {
		return err
	}
	return c.print(c.output, func(p printer) error { return c.checkAll(cmd.Context(), p, player, items) })
}

// findCRD prefers the project's, which may be newer, to those that the source run had.
func (c *checkCommand) findCRD() func(schema.GroupKind) *webhook.CRD {
	recorded := replay.Project{Input: &manifests.Input{CRDs: c.source.CRDs(localRuns())}}
	return func(kind schema.GroupKind) *webhook.CRD { return cmp.Or(c.project.CRD(kind), recorded.CRD(kind)) }
}

func (c *checkCommand) checkAll(ctx context.Context, p printer, player replay.Player, items []replay.Item) error {
	start := time.Now()
	line := &progressLine{app: c.app, isTerminal: term.IsTerminal(c.stderr)}
	progress := func(done, total int, doing string) { line.show(done, total, "trying the call "+doing) }
	checker := &check.Checker{Player: player, CRD: c.findCRD(), Progress: progress}
	found := 0
	for _, item := range items {
		if item.Redacted {
			c.say("%s: %s", item.Name, replay.RedactedNote)
		}
		failures, checkErr := checker.Check(ctx, item)
		line.erase()
		found += len(failures)

		errs := []error{checkErr}
		for _, failure := range failures {
			failure.Call.Replay = &records.Replay{Of: item.Name + ", " + failure.Variant}
			file, err := failure.Save(c.saveDir)
			if err == nil {
				again := shellquote.Join("whdev", failure.Command, "--to", player.Target.String(), "-f", file)
				failure.Call.Replay.Note = "again: " + again
				failure.Call.Replay.Saved = file
			}
			errs = append(errs, err)
			p.Call(failure.Call)
		}
		flushErr := p.flush()
		if isClosedOutput(flushErr) { // only failures are printed
			return errFound
		}
		if err := errors.Join(append(errs, flushErr)...); err != nil {
			return err
		}
	}
	for _, remark := range checker.Remarks {
		c.say("%s", remark)
	}
	took := words.Duration(time.Since(start))
	c.say("%s in %s, which took %s.", words.Count(found, "failure"), words.Count(checker.Calls, "call"), took)
	switch {
	case found > 0:
		return errFound
	case checker.IsIncomplete:
		return errors.New("a conversion does not pass without its CRD, since a field that the sample lacks " +
			"could be lost unseen; name the CRD with --webhooks FILE")
	}
	return nil
}

// progressLine rewrites one line of a terminal, and elsewhere writes a line now and then.
type progressLine struct {
	*app
	isTerminal bool
	shownAt    time.Time
}

func (l *progressLine) show(done, total int, doing string) {
	const (
		terminalInterval = 50 * time.Millisecond
		pipeInterval     = 2 * time.Second
		// width keeps the line and its counts within 80 columns.
		width = 66
	)
	interval := pipeInterval
	ending := "\n"
	if l.isTerminal {
		interval = terminalInterval
		ending = ""
	}
	if time.Since(l.shownAt) <= interval {
		return
	}
	l.shownAt = time.Now()
	l.erase()
	l.printErr("%d/%d %s%s", done, total, words.Cut(term.Clean(doing), width), ending)
}

func (l *progressLine) erase() {
	if l.isTerminal {
		l.printErr("\r\x1b[K")
	}
}
