// Package cleanup is defer for things that outlive the function which starts them.
package cleanup

import "slices"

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
