// Package watchdog cleans up on the laptop after a whdev that was killed or suspended. It is a
// second process, which whdev tells through a pipe what there is to clean up. When that pipe closes,
// it stops the user's processes, deletes their credentials and takes the run out of the cluster.
//
// Start is whdev's side, and Serve is the other process.
package watchdog

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/process"
)

// Command is the hidden command that calls Serve.
const Command = "watchdog"

// orders are what to clean up. They are sent whole, and a null between them is a heartbeat.
type orders struct {
	Cluster kube.Pin
	// Generations has more than one while a rebuild could not remove the earlier ones.
	Generations []string
	// Trees are process trees to kill.
	Trees []int
	// Paths are files and directories to delete.
	Paths []string
	// DebugLog is the file in which the watchdog says what it did.
	DebugLog string
}

// Watchdog is whdev's end of the pipe.
type Watchdog struct {
	mu     sync.Mutex
	orders orders
	pipe   io.WriteCloser
}

// Start starts the watchdog process, with nothing to clean up yet.
func Start() (*Watchdog, error) {
	helper, err := process.NewHelper(Command)
	if err == nil {
		err = helper.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting the clean-up watchdog: %w", err)
	}
	go func() { _ = helper.Wait() }()
	return beating(helper.Stdin), nil
}

// beating sends heartbeats until the pipe is closed.
func beating(pipe io.WriteCloser) *Watchdog {
	w := &Watchdog{pipe: pipe}
	go func() {
		for range time.Tick(timeouts.Ping) {
			if w.beat() != nil {
				return
			}
		}
	}()
	return w
}

func (w *Watchdog) beat() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, err := io.WriteString(w.pipe, "null\n")
	return err
}

func (w *Watchdog) send(change func(*orders)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.orders)
	_ = json.NewEncoder(w.pipe).Encode(w.orders) // a run goes on without its watchdog
}

// LogTo names the run's debug log.
func (w *Watchdog) LogTo(path string) {
	w.send(func(o *orders) { o.DebugLog = path })
}

// Registrations names all that there is to remove from a cluster.
func (w *Watchdog) Registrations(cluster kube.Pin, generations []string) {
	w.send(func(o *orders) {
		o.Cluster = cluster
		o.Generations = slices.Clone(generations)
	})
}

// Tree adds or removes a process tree to kill.
func (w *Watchdog) Tree(id int, running bool) {
	w.send(func(o *orders) {
		o.Trees = slices.DeleteFunc(o.Trees, func(other int) bool { return other == id })
		if running {
			o.Trees = append(o.Trees, id)
		}
	})
}

// Temporary adds a file or directory to delete.
func (w *Watchdog) Temporary(path string) {
	w.send(func(o *orders) { o.Paths = append(o.Paths, path) })
}

// Close lets the watchdog clean up what is left, and end.
func (w *Watchdog) Close() { _ = w.pipe.Close() }
