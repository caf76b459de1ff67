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
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return group{}, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err == nil {
		command.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP}
		err = command.Start()
	}
	if err != nil {
		return group{}, errors.Join(err, windows.CloseHandle(job))
	}
	var assigned error
	err = command.Process.WithHandle(func(handle uintptr) { assigned = windows.AssignProcessToJobObject(job, windows.Handle(handle)) })
	if err = errors.Join(err, assigned); err != nil {
		return group{}, errors.Join(err, command.Process.Kill(), windows.CloseHandle(job))
	}
	return group{job, uint32(command.Process.Pid)}, nil
}

// Both fail only if the tree is already gone.
func (g group) interrupt() { _ = windows.GenerateConsoleCtrlEvent(windows.CTRL_BREAK_EVENT, g.pid) }
func (g group) kill()      { _ = windows.CloseHandle(g.job) }

// KillTree has nothing to do: the tree went with the process that started it.
func KillTree(int) {}

// Detach keeps a command from the events that end this process's console.
func Detach(command *exec.Cmd) {
	command.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP | windows.DETACHED_PROCESS}
}

// Shell is the command line that runs a script.
func Shell(script string) []string { return []string{"cmd", "/C", script} }
