package backlog

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFullQueueDropsAndCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 1000
		var consumed []int
		lost := 0
		resume := make(chan struct{})
		q := New(3*(size+overhead), func(batch []int, dropped int) {
			<-resume
			consumed = append(consumed, batch...)
			lost += dropped
		})

		// The batch that the consumer is stuck on still counts against the limit.
		for item := range 10 {
			q.Add(item, size)
			synctest.Wait()
		}
		close(resume)
		synctest.Wait()
		q.Add(10, size)

		if !q.Close(time.Second) || !slices.Equal(consumed, []int{0, 1, 2, 10}) || lost != 7 {
			t.Errorf("consumed %v, and lost %d", consumed, lost)
		}
	})
}

func TestAnEmptyQueueTakesAnyItem(t *testing.T) {
	consumed := 0
	q := New(1, func(batch []string, _ int) { consumed += len(batch) })
	if !q.Add("huge", 1<<30) || !q.Close(time.Minute) || consumed != 1 {
		t.Errorf("consumed %d", consumed)
	}
	if q.Add("late", 0) {
		t.Error("a closed queue says that it is open")
	}
}

func TestCloseGivesUpOnAStuckConsumer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resume := make(chan struct{})
		defer close(resume)
		q := New(1, func([]int, int) { <-resume })

		start := time.Now()
		if q.Close(time.Second) || time.Since(start) != time.Second {
			t.Errorf("Close returned after %s", time.Since(start))
		}
	})
}
