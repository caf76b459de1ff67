//go:build !linux

package realpaths

import (
	"errors"
	"syscall"
)

const self = "whdev"

var errNotLinux = errors.New("only Linux can show a process other files than the machine's")

func namespaces() (*syscall.SysProcAttr, error) { return nil, errNotLinux }

func (Plan) mount() error { return errNotLinux }

func become(string, []string) error { return errNotLinux }
