// Package realpaths shows one process some files at paths where this machine has none, with no
// root and with no change that another process can see. That takes Linux's user and mount namespaces.
//
// Objection says whether a path may be used, and Probe whether the machine allows it. Wrap then makes
// a command start through a second whdev, which calls Enter.
package realpaths

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"
)

// Command is the hidden command that calls Enter.
const Command = "real-paths"

const probeTimeout = 10 * time.Second

// Bind shows the file or directory Source at Target.
type Bind struct{ Source, Target string }

// Plan is what a process is shown.
type Plan struct {
	Binds []Bind
	// Stage is an empty directory that Enter may mount on.
	Stage string
}

// Wrap makes a command start under the plan.
func (p Plan) Wrap(command *exec.Cmd) error {
	attributes, err := namespaces()
	if err != nil {
		return err
	}
	plan, err := json.Marshal(p)
	if err != nil {
		return err
	}
	command.Args = append([]string{"whdev", Command, string(plan), command.Path}, command.Args...)
	command.Path = self
	command.SysProcAttr = attributes
	return nil
}

// Probe makes the plan's mounts for a process that ends at once. Some systems
// hand out the namespaces, and then refuse each mount in them.
func (p Plan) Probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, self)
	command.Args = nil
	if err := p.Wrap(command); err != nil {
		return err
	}
	output, err := command.CombinedOutput()
	if errors.As(err, new(*exec.ExitError)) {
		said := bytes.TrimPrefix(bytes.TrimSpace(output), []byte("whdev: "))
		return errors.New(cmp.Or(string(said), err.Error()))
	}
	if err != nil {
		return fmt.Errorf("this machine gives no user namespace (%w)", cmp.Or(errors.Unwrap(err), err))
	}
	return nil
}

// Enter takes the arguments that Wrap has made. It mounts, and then becomes the command, if there is one.
func Enter(args []string) error {
	var plan Plan
	if len(args) < 2 || json.Unmarshal([]byte(args[0]), &plan) != nil {
		return errors.New("this command is whdev's own")
	}
	program, argv := args[1], args[2:]
	workDir, err := os.Getwd()
	if err != nil {
		return err
	}
	if err := plan.mount(); err != nil {
		return err
	}
	if err := os.Chdir(workDir); err != nil || len(argv) == 0 {
		return err
	}
	return become(program, argv)
}
