package localwebhook

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/whdev/whdev/internal/local/reload"
	"github.com/whdev/whdev/internal/registration/watchdog"
	"github.com/whdev/whdev/internal/up/console"
)

// CommandFlags are those of "whdev up" that say how to run the webhook.
type CommandFlags struct {
	// Command is what follows "--".
	Command         []string
	Build, Generate string
	Watch, Ignore   []string
	// Mute has regular expressions for lines of the process's output.
	Mute []string
}

// Check refuses flags that are wrong in themselves, or that need a command where there is none.
func (f CommandFlags) Check() error {
	if _, err := f.muted(); err != nil {
		return err
	}
	switch {
	case len(f.Command) > 0:
		return nil
	case f.Build != "" || len(f.Watch) > 0:
		return errors.New("--build and --watch need the webhook's command: whdev up ... -- COMMAND")
	case f.Generate != "" || len(f.Mute) > 0:
		return errors.New("--generate and --mute need the webhook's command: whdev up ... -- COMMAND")
	}
	return nil
}

// MuteAll hides the output of the command, if there is one.
func (f *CommandFlags) MuteAll() {
	if len(f.Command) > 0 {
		f.Mute = []string{".*"}
	}
}

// muted is one expression for all of --mute, or nil.
func (f CommandFlags) muted() (all *regexp.Regexp, err error) {
	var groups []string
	for _, expression := range f.Mute {
		if _, err := regexp.Compile(expression); err != nil {
			return nil, fmt.Errorf("--mute %q: %w; write '.*' for every line", expression, err)
		}
		groups = append(groups, "(?:"+expression+")")
	}
	if groups != nil {
		all, err = regexp.Compile(strings.Join(groups, "|"))
	}
	return all, err
}

// GenerateFirst runs --generate, if it is given. It comes before the input is read, which may be stale or absent.
func (f CommandFlags) GenerateFirst(ctx context.Context, out *console.Console, cleaner *watchdog.Watchdog) error {
	if f.Generate == "" {
		return nil
	}
	start := time.Now()
	options := reload.Options{Generate: f.Generate, Report: out, Tree: cleaner.Tree}
	if err := reload.Generate(ctx, options); err != nil {
		return CommandError{err}
	}
	out.Step("generate", "done", time.Since(start))
	return nil
}
