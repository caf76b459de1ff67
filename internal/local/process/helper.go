package process

import (
	"fmt"
	"io"
	"os"
	"os/exec"
)

// Helper is whdev itself, run as a process that outlives this one. It learns
// of this one's end, however that comes, when its stdin closes.
type Helper struct {
	*exec.Cmd
	Stdin io.WriteCloser
}

// NewHelper prepares one of whdev's hidden commands.
func NewHelper(args ...string) (*Helper, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("finding whdev's own program: %w", err)
	}
	command := exec.Command(self, args...) //nolint:noctx // it must outlive every context
	Detach(command)
	stdin, err := command.StdinPipe()
	return &Helper{Cmd: command, Stdin: stdin}, err
}
