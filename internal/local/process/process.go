// Package process starts a command so that it and all it starts can be stopped
// together. Start returns such a Tree. NewHelper prepares a whdev that outlives this one.
package process

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

const (
	// maxLine is where a longer line of output is split.
	maxLine = 256 << 10
	// killLimit is the wait for a killed command, and again for its descendants.
	killLimit = time.Second
)

// Tree is a running command with its descendants.
type Tree struct {
	command *exec.Cmd
	group   group
	exited  chan struct{}
	drained chan struct{} // closed at the end of the output
	err     error         // how the command ended
}

// StartAsItIs runs a command with the streams that it has, which must be files.
func StartAsItIs(command *exec.Cmd) (*Tree, error) {
	t, err := startTree(command)
	if err == nil {
		close(t.drained)
	}
	return t, err
}

// Start runs a command without stdin, and gives line each line of its stdout
// and stderr, in one order.
func Start(command *exec.Cmd, line func(string)) (*Tree, error) {
	from, into, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = into.Close() }()
	command.Stdout = into
	command.Stderr = into
	t, err := startTree(command)
	if err != nil {
		return nil, errors.Join(err, from.Close())
	}
	go func() {
		defer close(t.drained)
		readLines(from, line)
	}()
	return t, nil
}

func startTree(command *exec.Cmd) (*Tree, error) {
	started, err := startGroup(command)
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", command.Args[0], err)
	}
	t := &Tree{command: command, group: started, exited: make(chan struct{}), drained: make(chan struct{})}
	go func() {
		defer close(t.exited)
		t.err = command.Wait()
	}()
	return t, nil
}

func readLines(from io.ReadCloser, line func(string)) {
	defer func() { _ = from.Close() }()
	lines := bufio.NewReaderSize(from, maxLine)
	for {
		text, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		line(string(bytes.TrimSuffix(text, []byte("\r"))))
	}
}

// ID is what KillTree takes.
func (t *Tree) ID() int { return t.command.Process.Pid }

// Exited is closed when the command itself has ended.
func (t *Tree) Exited() <-chan struct{} { return t.exited }

// Stop asks the tree to end, kills what is left after grace, and returns how
// the command ended. It must be called even for one that has exited.
func (t *Tree) Stop(grace time.Duration) error {
	// Descendants share the output pipe, so it is drained once they have all ended, reaped or not.
	t.group.interrupt()
	deadline := time.Now().Add(grace)
	closesWithin(t.exited, grace)
	closesWithin(t.drained, time.Until(deadline))

	t.group.kill()
	if !closesWithin(t.exited, killLimit) || !closesWithin(t.drained, killLimit) {
		return errors.New("part of it has left its process group, and may still run")
	}
	return t.err
}

func closesWithin(channel <-chan struct{}, limit time.Duration) bool {
	select {
	case <-channel:
		return true
	case <-time.After(limit):
		return false
	}
}
