// Package watchdog cleans up on the laptop after a whdev that was killed: it stops
// the user's processes, deletes their credentials and takes the run out of the cluster.
package watchdog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/local/process"
	"github.com/whdev/whdev/internal/registration/undo"
)

// Command is the hidden command that calls Serve.
const Command = "watchdog"

// silenceLimit is how long whdev may be suspended before its webhooks are removed.
const silenceLimit = 15 * time.Second

// orders are what to clean up. They are sent whole, and a null between them is a heartbeat.
type orders struct {
	Cluster kube.Pin
	// Generations has more than one while a rebuild could not remove the earlier ones.
	Generations []string
	Trees       []int
	// Paths are files and directories to delete.
	Paths []string
}

// Watchdog is the run's end of the watchdog process.
type Watchdog struct {
	mu     sync.Mutex
	orders orders
	to     io.WriteCloser
}

// Start starts the watchdog, with nothing to watchdog yet.
func Start() (*Watchdog, error) {
	helper, err := process.NewHelper(Command)
	if err == nil {
		err = helper.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting the clean-up watchdog: %w", err)
	}
	go func() { _ = helper.Wait() }()
	g := &Watchdog{to: helper.Stdin}
	go func() {
		for g.beat() == nil {
			time.Sleep(time.Second)
		}
	}()
	return g, nil
}

func (g *Watchdog) beat() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, err := io.WriteString(g.to, "null\n")
	return err
}

func (g *Watchdog) send(change func(*orders)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change(&g.orders)
	_ = json.NewEncoder(g.to).Encode(g.orders) // a run goes on without its watchdog
}

// Registrations names all that there is to remove from a cluster.
func (g *Watchdog) Registrations(in kube.Pin, generations []string) {
	g.send(func(o *orders) { o.Cluster, o.Generations = in, slices.Clone(generations) })
}

// Tree adds or removes a process tree to kill.
func (g *Watchdog) Tree(id int, running bool) {
	g.send(func(o *orders) {
		if o.Trees = slices.DeleteFunc(o.Trees, func(other int) bool { return other == id }); running {
			o.Trees = append(o.Trees, id)
		}
	})
}

// Temporary adds a file or directory to delete.
func (g *Watchdog) Temporary(path string) {
	g.send(func(o *orders) { o.Paths = append(o.Paths, path) })
}

// Close lets the watchdog clean up what is left, and end.
func (g *Watchdog) Close() { _ = g.to.Close() }

// Serve is the watchdog process. It returns after its input has ended.
func Serve(ctx context.Context, from io.Reader) error {
	news := make(chan *orders)
	go func() {
		defer close(news)
		for lines := json.NewDecoder(from); ; {
			var next *orders
			if lines.Decode(&next) != nil {
				return
			}
			news <- next
		}
	}()
	for latest := (&orders{}); ; {
		select {
		case next, alive := <-news:
			if !alive {
				return latest.cleanUp(ctx)
			}
			if next != nil {
				latest = next
			}
		case <-time.After(silenceLimit):
			// A suspended run rebuilds itself when it wakes.
			if latest.remove(ctx, silenceLimit) == nil {
				latest.Generations = nil
			}
		}
	}
}

func (o *orders) cleanUp(ctx context.Context) (err error) {
	for _, id := range o.Trees {
		process.KillTree(id)
	}
	for _, path := range o.Paths {
		err = errors.Join(err, os.RemoveAll(path))
	}
	return errors.Join(err, o.remove(ctx, 2*time.Minute))
}

func (o *orders) remove(ctx context.Context, limit time.Duration) error {
	if len(o.Generations) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	// The second pass meets any write that was still on its way at the first.
	for _, step := range []func(undo.Plan, context.Context, rawclient.API) error{undo.Plan.Revert, undo.Plan.Execute} {
		if err := undo.Retry(ctx, time.Second/2, func() error { return o.carry(ctx, step) }); err != nil {
			return err
		}
		time.Sleep(time.Second / 4)
	}
	return nil
}

func (o *orders) carry(ctx context.Context, step func(undo.Plan, context.Context, rawclient.API) error) error {
	client, err := o.Cluster.Connect(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	for _, generation := range o.Generations {
		err = errors.Join(err, undo.Carry(ctx, client.API, generation, step))
	}
	return err
}
