// Package backlog is a queue that drops and counts rather than make its
// producer wait, which is how no view can slow a call.
package backlog

import (
	"sync"
	"time"
)

// Queue hands items to one consumer, in order and in batches.
type Queue[T any] struct {
	maxBytes int

	mu      sync.Mutex
	items   []T
	bytes   int // of the items that wait, and of the batch being consumed
	dropped int
	closed  bool

	wake chan struct{}
	done chan struct{}
}

// overhead is counted for each item, so that small ones are bounded too.
const overhead = 512

// New starts a consumer. Consume also gets the number of items that were
// dropped since its last call.
func New[T any](maxBytes int, consume func(batch []T, dropped int)) *Queue[T] {
	q := &Queue[T]{maxBytes: maxBytes, wake: make(chan struct{}, 1), done: make(chan struct{})}
	go q.run(consume)
	return q
}

func (q *Queue[T]) run(consume func(batch []T, dropped int)) {
	defer close(q.done)
	for range q.wake {
		q.mu.Lock()
		batch := q.items
		batchBytes := q.bytes
		dropped := q.dropped
		closed := q.closed
		q.items = nil
		q.dropped = 0
		q.mu.Unlock()

		consume(batch, dropped)

		q.mu.Lock()
		q.bytes -= batchBytes
		q.mu.Unlock()
		if closed {
			return
		}
	}
}

// Add queues an item of about the given size, unless the queue is full. An
// empty queue takes an item of any size. It reports whether the queue is still
// open: after Close no consumer hears of the item, or of its loss.
func (q *Queue[T]) Add(item T, size int) (open bool) {
	defer q.Nudge()
	q.mu.Lock()
	defer q.mu.Unlock()

	size += overhead
	switch {
	case q.closed:
		return false
	case q.bytes > 0 && q.bytes+size > q.maxBytes:
		q.dropped++
	default:
		q.items = append(q.items, item)
		q.bytes += size
	}
	return true
}

// Nudge has the consumer called, even with nothing queued.
func (q *Queue[T]) Nudge() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// Close waits for the queued items to be consumed, but no longer than timeout.
// It reports whether they were.
func (q *Queue[T]) Close(timeout time.Duration) bool {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.Nudge()

	select {
	case <-q.done:
		return true
	case <-time.After(timeout):
		return false
	}
}
