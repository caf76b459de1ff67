package doctor

import (
	"errors"
	"slices"
	"sync"

	"github.com/whdev/whdev/internal/base/panics"
	"github.com/whdev/whdev/internal/base/parallel"
)

// maxParallel is high because the checks mostly wait for the network.
const maxParallel = 64

// forEach works in parallel. It passes a panic on to its caller, who can then recover from it.
func forEach[T any](items []T, do func(T)) {
	err := parallel.EachUpTo(maxParallel, items, func(item T) error {
		return panics.Catch(func() { do(item) })
	})
	if caught, ok := errors.AsType[*panics.Error](err); ok {
		panic(caught)
	}
}

// keep returns the items that are wanted, in a new slice.
func keep[T any](items []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !wanted(item) })
}

// memo computes the value of each key once, however many goroutines ask for it.
type memo[V any] struct {
	mu     sync.Mutex
	values map[string]func() V
}

func (m *memo[V]) get(key string, compute func() V) V {
	m.mu.Lock()
	if m.values == nil {
		m.values = map[string]func() V{}
	}
	if m.values[key] == nil {
		m.values[key] = sync.OnceValue(compute)
	}
	value := m.values[key]
	m.mu.Unlock()
	return value()
}
