// Package parallel runs a bounded number of things at once. It imports only the
// standard library, because the relay uses it.
package parallel

import (
	"cmp"
	"errors"
	"sync"
)

// writeLimit is how many writes whdev sends to an API server at once.
const writeLimit = 16

// Each calls do for every item, a few at a time. See EachUpTo.
func Each[T any](items []T, do func(T) error) error { return EachUpTo(writeLimit, items, do) }

// EachUpTo calls do for every item, at most limit at a time. A failure does not stop the
// others. It returns all errors, in the order of the items.
func EachUpTo[T any](limit int, items []T, do func(T) error) error {
	return errors.Join(run(limit, items, do)...)
}

// FirstError is Each for work whose items tend to fail for one cause. It returns only
// the error of the first item that failed.
func FirstError[T any](items []T, do func(T) error) error {
	return cmp.Or(run(writeLimit, items, do)...)
}

func run[T any](limit int, items []T, do func(T) error) []error {
	errs := make([]error, len(items))
	slots := make(chan struct{}, limit)
	var all sync.WaitGroup
	for i, item := range items {
		slots <- struct{}{}
		all.Go(func() {
			errs[i] = do(item)
			<-slots
		})
	}
	all.Wait()
	return errs
}
