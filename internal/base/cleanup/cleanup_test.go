package cleanup

import (
	"context"
	"testing"
)

func TestStepsRunOnceAndLastFirst(t *testing.T) {
	var stack Stack
	order := ""
	for _, name := range []string{"a", "b", "c"} {
		stack.Push(func() { order += name })
	}
	stack.Run()
	stack.Run()
	if order != "cba" {
		t.Errorf("the steps ran as %q", order)
	}
}

func TestStopWaitsForTheWork(t *testing.T) {
	hasEnded := false
	stop := Go(t.Context(), func(ctx context.Context) {
		<-ctx.Done()
		hasEnded = true
	})
	stop()
	if !hasEnded {
		t.Error("it still runs")
	}
}
