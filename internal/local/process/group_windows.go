package process

import (
	"errors"
	"os/exec"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// group is a job object, which Windows ends when whdev's handle to it closes.
type group struct {
	job windows.Handle
	pid uint32
}

func startGroup(command *exec.Cmd) (group, error) {
	job, err := newJob()
	if err != nil {
		return group{}, err
	}
	command.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP}
	if err := command.Start(); err != nil {
		return group{}, errors.Join(err, windows.CloseHandle(job))
	}

	var assignErr error
	handleErr := command.Process.WithHandle(func(handle uintptr) {
		assignErr = windows.AssignProcessToJobObject(job, windows.Handle(handle))
	})
	if err := errors.Join(handleErr, assignErr); err != nil {
		return group{}, errors.Join(err, command.Process.Kill(), windows.CloseHandle(job))
	}
	return group{job: job, pid: uint32(command.Process.Pid)}, nil
}

func newJob() (windows.Handle, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return 0, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err != nil {
		return 0, errors.Join(err, windows.CloseHandle(job))
	}
	return job, nil
}

// Both fail only if the tree is already gone.
func (g group) interrupt() { _ = windows.GenerateConsoleCtrlEvent(windows.CTRL_BREAK_EVENT, g.pid) }
func (g group) kill()      { _ = windows.CloseHandle(g.job) }

// KillTree has nothing to do: the tree went with the process that started it.
func KillTree(int) {}

// Detach keeps a command from the events that end this process's console.
func Detach(command *exec.Cmd) {
	const flags = windows.CREATE_NEW_PROCESS_GROUP | windows.DETACHED_PROCESS
	command.SysProcAttr = &syscall.SysProcAttr{CreationFlags: flags}
}

// Shell is the command line that runs a script.
func Shell(script string) []string { return []string{"cmd", "/C", script} }
