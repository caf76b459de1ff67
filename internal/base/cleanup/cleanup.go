// Package cleanup is defer for things that outlive the function which starts them.
package cleanup

import (
	"context"
	"slices"
	"sync"
)

// Stack holds what there is to stop. Its zero value is empty. It is for one goroutine at a time.
type Stack struct{ steps []func() }

// Push adds a step, which will run before the earlier ones.
func (s *Stack) Push(step func()) { s.steps = append(s.steps, step) }

// Run takes the steps, last first, and empties the stack.
func (s *Stack) Run() {
	steps := s.steps
	s.steps = nil
	for _, step := range slices.Backward(steps) {
		step()
	}
}

// Go runs work in the background. Stop ends its context, and returns once it has returned.
func Go(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}
