//go:build !windows

package process

import (
	"cmp"
	"os/exec"
	"syscall"
)

// group is a process group. Being its own, it does not get the terminal's
// Ctrl-C, and so serves until the webhooks are withdrawn.
type group int

func startGroup(command *exec.Cmd) (group, error) {
	command.SysProcAttr = cmp.Or(command.SysProcAttr, &syscall.SysProcAttr{})
	command.SysProcAttr.Setpgid = true
	if err := command.Start(); err != nil {
		return 0, err
	}
	return group(command.Process.Pid), nil
}

// The signals fail only if the group is already gone.
func (g group) interrupt() { _ = syscall.Kill(-int(g), syscall.SIGTERM) }
func (g group) kill()      { _ = syscall.Kill(-int(g), syscall.SIGKILL) }

// KillTree kills a tree that another process started.
func KillTree(id int) {
	if id > 1 {
		group(id).kill()
	}
}

// Detach keeps a command from the signals that end this process's terminal or group.
func Detach(command *exec.Cmd) { command.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }

// Shell is the command line that runs a script.
func Shell(script string) []string { return []string{"sh", "-c", script} }
