package launch

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/whdev/whdev/internal/local/forward"
	"github.com/whdev/whdev/internal/local/gateway"
	"github.com/whdev/whdev/internal/local/reload"
	"github.com/whdev/whdev/internal/workload"
)

// AnyWorkload is the value of a bare --workload: the one behind the webhooks' Service.
const AnyWorkload = "auto"

// Flags are those of "whdev up" that say what the command gets.
type Flags struct {
	Writes gateway.Writes
	// Workload is empty, AnyWorkload or a workload's name.
	Workload  string
	Container string
	// Env has NAME=VALUE for each variable.
	Env, Args      []string
	KubeconfigFlag bool
	Forwards       []string
	EnvFile        string
	RealPaths      bool
}

func (f Flags) hasWorkload() bool { return f.Workload != "" }

// AreUsed reports whether a run needs a Launch even without a command.
func (f Flags) AreUsed() bool { return f.hasWorkload() || len(f.Forwards) > 0 }

// Check finds the flags that are wrong in themselves, or do not go with the command.
func (f Flags) Check(command []string) error {
	return cmp.Or(f.checkValues(), f.checkCommand(command))
}

func (f Flags) checkValues() error {
	if f.hasWorkload() && f.Workload != AnyWorkload {
		if _, err := workload.ParseRef(f.Workload); err != nil {
			return fmt.Errorf("--workload %w", err)
		}
	}
	for _, target := range f.Forwards {
		if _, err := forward.ParseTarget(target); err != nil {
			return err
		}
	}
	for _, variable := range f.Env {
		if name, _, hasValue := strings.Cut(variable, "="); name == "" || !hasValue {
			return errors.New("--env takes NAME=VALUE") // and what it got may be a secret
		}
	}
	return nil
}

func (f Flags) checkCommand(command []string) error {
	needsWorkload := f.Container != "" || f.EnvFile != "" || len(f.Args) > 0
	needsProcess := f.Writes == gateway.DryRun || f.KubeconfigFlag || len(f.Env) > 0
	hasProcess := len(command) > 0 || f.hasWorkload()
	addsArguments := f.KubeconfigFlag || len(f.Args) > 0
	_, takesArguments := reload.ArgumentsIn(command)
	switch {
	case needsWorkload && !f.hasWorkload():
		return errors.New("--container, --arg and --env-file need --workload")
	case needsProcess && !hasProcess:
		return errors.New("--writes dry-run, --env and --kubeconfig-flag need --workload, " +
			"or the webhook's command: whdev up ... -- COMMAND")
	case addsArguments && !takesArguments:
		return fmt.Errorf("--arg and --kubeconfig-flag add arguments, which %s would not pass on; "+
			"name the webhook's own program, as in -- go run ./cmd", command[0])
	}
	return nil
}

// takesPodArgs reports whether a command has no arguments, and could be given some.
func takesPodArgs(command []string) bool {
	args, isKnown := reload.ArgumentsIn(command)
	return isKnown && len(args) == 0
}
