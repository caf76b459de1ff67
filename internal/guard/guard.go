// Package guard cleans up on the laptop after a "whdev up" that was killed:
// it stops the user's processes and takes the run out of the cluster.
package guard

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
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

// orders are what to clean up. They are sent whole, and double as a heartbeat.
type orders struct {
	Cluster cluster.Selection
	Tag     string
	Trees   []int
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
		for g.send(func(*orders) {}) == nil {
			time.Sleep(time.Second)
		}
	}()
	return g, nil
}

func (g *Guard) send(change func(*orders)) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	change(&g.orders)
	return json.NewEncoder(g.to).Encode(g.orders)
}

// Registration names what to remove from which cluster. An empty tag means nothing.
func (g *Guard) Registration(in cluster.Selection, tag string) {
	_ = g.send(func(o *orders) { o.Cluster, o.Tag = in, tag }) // a run goes on without its guard
}

// Tree adds or removes a process tree to kill.
func (g *Guard) Tree(id int, running bool) {
	_ = g.send(func(o *orders) { // a run goes on without its guard
		if o.Trees = slices.DeleteFunc(o.Trees, func(other int) bool { return other == id }); running {
			o.Trees = append(o.Trees, id)
		}
	})
}

// Close lets the guard clean up what is left, and end.
func (g *Guard) Close() { _ = g.to.Close() }

// Serve is the guard process. It returns after its input has ended.
func Serve(ctx context.Context, from io.Reader) error {
	news := make(chan orders)
	go func() {
		defer close(news)
		for lines := json.NewDecoder(from); ; {
			var next orders
			if lines.Decode(&next) != nil {
				return
			}
			news <- next
		}
	}()
	for latest := (orders{}); ; {
		select {
		case next, alive := <-news:
			if !alive {
				for _, id := range latest.Trees {
					process.KillTree(id)
				}
				return remove(ctx, latest, 2*time.Minute)
			}
			latest = next
		case <-time.After(patience):
			// A suspended run rebuilds itself when it wakes.
			if remove(ctx, latest, patience) == nil {
				latest.Tag = ""
			}
		}
	}
}

func remove(ctx context.Context, o orders, limit time.Duration) error {
	if o.Tag == "" {
		return nil
	}
	client, err := cluster.Connect(o.Cluster)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	// The second pass meets any write that was still on its way at the first.
	for _, step := range []func(undo.Plan, context.Context, undo.API) error{undo.Plan.Revert, undo.Plan.Execute} {
		err := undo.Retry(ctx, time.Second/2, func() error { return undo.Carry(ctx, client.API, o.Tag, step) })
		if err != nil {
			return err
		}
		time.Sleep(time.Second / 4)
	}
	return nil
}
