package reload

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/local/process"
)

// The roles of processes, which label their output.
const (
	generateRole = "generate"
	buildRole    = "build"
	webhookRole  = "webhook"
)

// launcher starts and ends process trees.
type launcher struct{ Options }

func newLauncher(options Options) launcher {
	if options.Log == nil {
		options.Log = zap.NewNop()
	}
	if options.Tree == nil {
		options.Tree = func(int, bool) {}
	}
	return launcher{options}
}

// launch starts a process tree, and gives line its output.
func (l launcher) launch(role string, argv, env []string, line func(string)) (*process.Tree, error) {
	command := exec.Command(argv[0], argv[1:]...) //nolint:noctx // the whole tree is stopped, by end
	command.Env = append(os.Environ(), env...)
	if role == webhookRole && l.Adapt != nil {
		l.Adapt(command)
	}
	tree, err := process.Start(command, line)
	if err != nil {
		// The error quotes the command, whose first word may be a misplaced NAME=SECRET.
		l.Log.Info(role+": cannot start", zap.Bool("notFound", errors.Is(err, exec.ErrNotFound)))
		return nil, err
	}
	l.Log.Info(role+": started", zap.Int("pid", tree.ID()))
	l.Tree(tree.ID(), true)
	return tree, nil
}

// end stops what launch started, and returns how its command ended.
func (l launcher) end(role string, tree *process.Tree, grace time.Duration) error {
	defer l.Tree(tree.ID(), false)
	err := tree.Stop(grace)
	l.Log.Info(role+": ended", zap.Int("pid", tree.ID()), zap.Error(err))
	return err
}

// runStep runs a build or a generator to its end. Its error is the compiler's first, where it can tell that.
func (l launcher) runStep(ctx context.Context, role string, command []string) error {
	var firstError atomic.Pointer[string]
	tree, err := l.launch(role, command, nil, func(line string) {
		if isCompilerError(role, line) {
			firstError.CompareAndSwap(nil, &line)
		}
		l.Report.Output(role, line)
	})
	if err != nil {
		return err
	}

	select {
	case <-tree.Exited():
	case <-ctx.Done():
	case <-time.After(workLimit):
	}
	err = l.end(role, tree, buildGrace)
	if line := firstError.Load(); err != nil && line != nil {
		return errors.New(words.Cut(shortPath(*line), maxCompilerError))
	}
	return err
}

var fileAndLine = regexp.MustCompile(`\.\w+:\d+`)

// isCompilerError takes a line with a colon, as in FILE:LINE, other than Go's headings and progress.
// A generator's must have the line, since make echoes controller-gen's arguments, which have colons.
func isCompilerError(role, line string) bool {
	if role == generateRole {
		return fileAndLine.MatchString(line)
	}
	return strings.Contains(line, ":") && !strings.HasPrefix(line, "#") && !strings.HasPrefix(line, "go: downloading")
}
