package analyze

import (
	"regexp"
	"strings"
)

var (
	// stackHeading is a line of a trace that says nothing of the error.
	stackHeading = regexp.MustCompile(
		`^(goroutine \d+ .*:|` + regexp.QuoteMeta(pythonHeading) + `|\s+\.\.\. \d+ more)$`)
	thrownFrame = regexp.MustCompile(`^\s+at \S`)
)

// OpensStack reports whether a line of output shows that a stack trace is being printed.
func OpensStack(line string) bool {
	mayBePanic := strings.Contains(line, "panic") || strings.HasPrefix(line, "fatal") // the regexp is slow
	isPanic := mayBePanic && goPanic.MatchString(line)
	return isPanic || isFrame([]string{line}, 0)
}

// StackLines says of each line of output whether it is part of a stack, and not the error above or below one.
func StackLines(output []string) []bool {
	inStack := make([]bool, len(output))
	for at, line := range output {
		isPythonSource := at > 0 && inStack[at-1] && strings.HasPrefix(line, "    ")
		isLoggedWhole := len(unfoldJSON(line)) > 1
		inStack[at] = isFrame(output, at) || isPythonSource || isLoggedWhole
	}
	return inStack
}

func isFrame(output []string, at int) bool {
	isGoFunction := at+1 < len(output) && goFrame.MatchString(output[at+1])
	line := output[at]
	return isGoFunction || goFrame.MatchString(line) || pythonFrame.MatchString(line) ||
		thrownFrame.MatchString(line) || stackHeading.MatchString(line)
}
