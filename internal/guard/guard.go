// Package guard cleans up on the laptop after a whdev that was killed: it stops
// the user's processes, deletes their credentials and takes the run out of the cluster.
package guard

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

	"github.com/whdev/whdev/internal/cluster"
	"github.com/whdev/whdev/internal/process"
	"github.com/whdev/whdev/internal/undo"
)

// Command is the hidden command that calls Serve.
const Command = "guard"

// patience is how long whdev may be suspended before its webhooks are removed.
const patience = 15 * time.Second

// orders are what to clean up. They are sent whole, and a null between them is a heartbeat.
type orders struct {
	Cluster cluster.Pin
	// Tags has more than one while a rebuild could not remove the earlier ones.
	Tags  []string
	Trees []int
	// Paths are files and folders to delete.
	Paths []string
}

// Guard is the run's end of the guard process.
type Guard struct {
	mu     sync.Mutex
	orders orders
	to     io.WriteCloser
}

// Start starts the guard, with nothing to guard yet.
func Start() (*Guard, error) {
	helper, err := process.NewHelper(Command)
	if err == nil {
		err = helper.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting the clean-up guard: %w", err)
	}
	go func() { _ = helper.Wait() }()
	g := &Guard{to: helper.Stdin}
	go func() {
		for g.beat() == nil {
			time.Sleep(time.Second)
		}
	}()
	return g, nil
}

func (g *Guard) beat() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, err := io.WriteString(g.to, "null\n")
	return err
}

func (g *Guard) send(change func(*orders)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change(&g.orders)
	_ = json.NewEncoder(g.to).Encode(g.orders) // a run goes on without its guard
}

// Registrations names all that there is to remove from a cluster.
func (g *Guard) Registrations(in cluster.Pin, tags []string) {
	g.send(func(o *orders) { o.Cluster, o.Tags = in, slices.Clone(tags) })
}

// Tree adds or removes a process tree to kill.
func (g *Guard) Tree(id int, running bool) {
	g.send(func(o *orders) {
		if o.Trees = slices.DeleteFunc(o.Trees, func(other int) bool { return other == id }); running {
			o.Trees = append(o.Trees, id)
		}
	})
}

// Temporary adds a file or folder to delete.
func (g *Guard) Temporary(path string) {
	g.send(func(o *orders) { o.Paths = append(o.Paths, path) })
}

// Close lets the guard clean up what is left, and end.
func (g *Guard) Close() { _ = g.to.Close() }

// Serve is the guard process. It returns after its input has ended.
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
		case <-time.After(patience):
			// A suspended run rebuilds itself when it wakes.
			if latest.remove(ctx, patience) == nil {
				latest.Tags = nil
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
	if len(o.Tags) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	// The second pass meets any write that was still on its way at the first.
	for _, step := range []func(undo.Plan, context.Context, undo.API) error{undo.Plan.Revert, undo.Plan.Execute} {
		if err := undo.Retry(ctx, time.Second/2, func() error { return o.carry(ctx, step) }); err != nil {
			return err
		}
		time.Sleep(time.Second / 4)
	}
	return nil
}

func (o *orders) carry(ctx context.Context, step func(undo.Plan, context.Context, undo.API) error) error {
	client, err := o.Cluster.Connect(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	for _, tag := range o.Tags {
		err = errors.Join(err, undo.Carry(ctx, client.API, tag, step))
	}
	return err
}
