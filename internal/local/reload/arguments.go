package reload

import "github.com/whdev/whdev/internal/workload/container"

// ArgumentsIn returns what a command line passes to the webhook's program. It is false
// where more arguments would not reach that program, as after make.
func ArgumentsIn(command []string) (args []string, isKnown bool) {
	if _, programArgs, isGoRun := splitGoRun(command); isGoRun {
		return programArgs, true
	}
	return container.ArgumentsIn(command)
}
