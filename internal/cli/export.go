package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kballard/go-shellquote"

	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/cases"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/proxy"
)

// This file is "whdev show --export".

func (c *showCommand) printExport(ctx context.Context, run records.Run, call *records.Call) error {
	target, err := proxy.ParseTarget(run.To, nil)
	if err != nil {
		return err
	}
	text, err := replay.Export(ctx, call, c.export, target)
	if errors.As(err, new(replay.FormatError)) {
		return usageError{err}
	}
	if err != nil {
		return err
	}
	if call.Redacted {
		c.say("%s", replay.RedactedNote)
	}
	_, err = c.stdout.Write(text)
	return err
}

// savedCases counts what has become of the calls.
type savedCases struct{ written, present, leftOut int }

// saveCases writes one file for each request among the calls. It replaces none.
func (c *showCommand) saveCases(selections []records.Selection) error {
	if err := os.MkdirAll(c.dir, 0o750); err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	var saved savedCases
	exporter := cases.NewExporter()
	save := func(call *records.Call) error {
		exported, err := exporter.Add(call)
		if err != nil {
			saved.leftOut++
			c.say("%v", err)
		}
		if exported == nil {
			return nil
		}
		return c.saveCase(exported, &saved)
	}
	for _, selection := range selections {
		if err := selection.Each(save); err != nil {
			return err
		}
	}

	if saved.written+saved.present == 0 {
		return errors.New("none of the calls gives a case")
	}
	c.say("Wrote %s; %d were there already, and %s left out. To write down what they lead to: %s",
		words.Count(saved.written, "case"), saved.present, words.Count(saved.leftOut, "call"),
		shellquote.Join("whdev", "test", "--update", c.dir))
	return nil
}

func (c *showCommand) saveCase(exported *cases.Exported, saved *savedCases) error {
	path := filepath.Join(c.dir, exported.Name)
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		saved.present++
		return err
	}
	if err := private.Replace(path, exported.Text); err != nil {
		return err
	}
	saved.written++
	_, err := fmt.Fprintln(c.stdout, path)
	return err
}
