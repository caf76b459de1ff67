package cleanup

import "testing"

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
