package harness

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// loadLimit ends a load that its test has not stopped.
const loadLimit = 30 * time.Minute

// Load is a steady stream of requests, none of which may fail.
type Load struct {
	user    *User
	callers sync.WaitGroup
	stopped atomic.Bool

	mu       sync.Mutex
	requests int
	failures []error
}

// StartLoad makes requests from several callers, each of which pauses between its own.
func (u *User) StartLoad(callers int, pause time.Duration, request func() error) *Load {
	load := &Load{user: u}
	deadline := time.Now().Add(loadLimit)
	for range callers {
		load.callers.Go(func() {
			for !load.stopped.Load() && time.Now().Before(deadline) {
				load.count(request())
				time.Sleep(pause)
			}
		})
	}
	u.Cleanup(load.halt)
	return load
}

func (l *Load) count(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.requests++
	if err != nil {
		l.failures = append(l.failures, err)
	}
}

func (l *Load) halt() {
	l.stopped.Store(true)
	l.callers.Wait()
}

// Stop fails the test if a request failed, or if there were fewer than atLeast.
func (l *Load) Stop(atLeast int) {
	l.user.Helper()
	l.halt()
	if len(l.failures) > 0 {
		first := l.failures[:min(len(l.failures), 3)]
		l.user.Errorf("%d of %d requests went wrong: %v", len(l.failures), l.requests, first)
	}
	if l.requests < atLeast {
		l.user.Errorf("there were %d requests, want at least %d", l.requests, atLeast)
	}
}

// SaveUnderLoad changes a word in a file again and again, each time waiting
// for a request's answer to have the new one. No request may fail meanwhile.
func (u *User) SaveUnderLoad(saves int, file, word string, request func() Answer) {
	u.Helper()
	load := u.StartLoad(2, 20*time.Millisecond, func() error { return request().Err })
	defer load.Stop(saves)
	for i := range saves {
		next := fmt.Sprintf("save-%d-of-%s", i, u.Namespace)
		u.Edit(file, `"`+word+`"`, `"`+next+`"`)
		word = next
		u.Eventually("the new code answers", func() error {
			time.Sleep(50 * time.Millisecond) // the build needs the cores
			return request().Has(next)
		})
	}
}
