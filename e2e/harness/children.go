package harness

import (
	"context"
	"os"
	"os/exec"
	"strconv"
	"strings"
)

// Children are the ids of the process's own children whose command line has the text.
func (up *Up) Children(text string) (ids []int) {
	table, _ := exec.CommandContext(context.Background(), "ps", "-A", "-o", "ppid=,pid=,args=").Output() // without it there are none
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 2 && fields[0] == strconv.Itoa(up.Process.Pid) && strings.Contains(line, text) {
			id, _ := strconv.Atoi(fields[1]) // ps prints numbers there
			ids = append(ids, id)
		}
	}
	return ids
}

// SignalGuard signals the run's watchdog, if it has one yet.
func (up *Up) SignalGuard(signal os.Signal) {
	for _, id := range up.Children(" watchdog") {
		if guard, err := os.FindProcess(id); err == nil {
			_ = guard.Signal(signal) // it may have ended
		}
	}
}
