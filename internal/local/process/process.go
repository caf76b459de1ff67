// Package process starts a command so that it and all it starts can be stopped
// together.
package process

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"
)

// maxLine is where a longer line of output is split.
const maxLine = 256 << 10

// Tree is a running command with its descendants.
type Tree struct {
	command *exec.Cmd
	group   group
	exited  chan struct{}
	drained chan struct{}
	err     error
}

// Start runs a command without stdin, and gives line each line of its stdout
// and stderr, in one order.
func Start(command *exec.Cmd, line func(string)) (*Tree, error) {
	from, into, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = into.Close() }()
	command.Stdout, command.Stderr = into, into
	t := &Tree{command: command, exited: make(chan struct{}), drained: make(chan struct{})}
	if t.group, err = startGroup(command); err != nil {
		return nil, errors.Join(fmt.Errorf("starting %s: %w", command.Args[0], err), from.Close())
	}
	go func() {
		defer close(t.drained)
		defer func() { _ = from.Close() }()
		for lines := bufio.NewReaderSize(from, maxLine); ; {
			text, _, err := lines.ReadLine()
			if err != nil {
				return
			}
			line(string(bytes.TrimSuffix(text, []byte("\r"))))
		}
	}()
	go func() {
		t.err = command.Wait()
		close(t.exited)
	}()
	return t, nil
}

// ID is what KillTree takes.
func (t *Tree) ID() int { return t.command.Process.Pid }

// Exited is closed when the command itself has ended.
func (t *Tree) Exited() <-chan struct{} { return t.exited }

// Stop asks the tree to end, kills what is left after grace, and returns how
// the command ended. It must be called even for one that has exited.
func (t *Tree) Stop(grace time.Duration) error {
	t.group.interrupt()
	// Descendants share the pipe, so its end is theirs, also where nobody reaps them.
	expired := time.After(grace)
	for _, ended := range []chan struct{}{t.exited, t.drained} {
		select {
		case <-ended:
		case <-expired:
			expired = time.After(0)
		}
	}
	t.group.kill()
	for _, ended := range []chan struct{}{t.exited, t.drained} {
		select {
		case <-ended:
		case <-time.After(time.Second):
			return errors.New("part of it has left its process group, and may still run")
		}
	}
	return t.err
}
