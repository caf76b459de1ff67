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
	table, err := exec.CommandContext(context.Background(), "ps", "-A", "-o", "ppid=,pid=,args=").Output()
	if err != nil {
		up.Errorf("listing processes: %v", err)
	}
	parent := strconv.Itoa(up.Process.Pid)
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		if len(fields) > 2 && fields[0] == parent && strings.Contains(line, text) {
			id, _ := strconv.Atoi(fields[1]) // ps prints numbers there
			ids = append(ids, id)
		}
	}
	return ids
}

// Kill is kill -9. The watchdog lives on, and cleans up.
func (up *Up) Kill() {
	_ = up.Process.Kill() // it may have ended by itself
	<-up.exited
}

// KillWithWatchdog kills the run's watchdog first, if it has one yet. That leaves only the relay
// and "whdev down" to clean up.
func (up *Up) KillWithWatchdog() {
	for _, id := range up.Children(" watchdog") {
		if watchdog, err := os.FindProcess(id); err == nil {
			_ = watchdog.Kill() // it may have ended
		}
	}
	up.Kill()
}
