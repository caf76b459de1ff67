package analyze

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	// compilerError is Go's or javac's, for a command that compiles as it starts.
	compilerError = regexp.MustCompile(`^(?:\[ERROR\] )?(\S+\.(?:go|java)):\[?(\d+)(?:[:,]\d+\]?)?:? (?:error: )?(.+)$`)
	// nodeSource heads the source line that Node shows above an uncaught error.
	nodeSource = regexp.MustCompile(`^(?:file://)?(\S+\.[cm]?[jt]s):(\d+)$`)
	// zapError is the head of an entry that zap follows with a stack, or has one in.
	zapError = regexp.MustCompile(`\t(?:ERROR|DPANIC|PANIC|FATAL)\t(.*)`)
	// klogError is an entry of klog's, which names its own file and line.
	klogError = regexp.MustCompile(`^[EF]\d{4} [\d:.]+\s+\d+ (\S+\.go:\d+)\] (.*)`)
)

// ParseExit finds why a process has ended. Beside what ParseTrace does, it reads what
// explains no call: an error in the source, and an error that was logged last.
func ParseExit(output []string) (Trace, bool) {
	trace, found := ParseTrace(output)
	if trace.Location != "" {
		return trace, true
	}
	if found {
		trace.Location = nodeSourceLine(output)
		return trace, true
	}
	parsers := []func([]string) (Trace, bool){pythonSyntaxError, nodeThrownValue, compileError, loggedError}
	for _, parse := range parsers {
		if trace, ok := parse(output); ok {
			return trace.shortened(), true
		}
	}
	return Trace{}, false
}

func nodeSourceLine(output []string) string {
	for _, line := range slices.Backward(output) {
		if source := nodeSource.FindStringSubmatch(line); source != nil && !nodeLibrary.MatchString(source[1]) {
			return relative(source[1]) + ":" + source[2]
		}
	}
	return ""
}

// nodeThrownValue reads the throw of what is no Error, which has no stack.
func nodeThrownValue(output []string) (Trace, bool) {
	location := nodeSourceLine(output)
	return Trace{Error: "an uncaught throw", Location: location}, location != ""
}

// pythonSyntaxError reads one in the main file, which has no "Traceback" above it.
func pythonSyntaxError(output []string) (Trace, bool) {
	at := slices.IndexFunc(output, pythonFrame.MatchString)
	if at < 0 {
		return Trace{}, false
	}
	return pythonTrace(slices.Concat([]string{pythonHeading}, output[at:]))
}

// compileError takes the first of the errors that end the output, apart from what make adds.
func compileError(output []string) (Trace, bool) {
	const searched = 50
	for _, line := range output[max(0, len(output)-searched):] {
		if parts := compilerError.FindStringSubmatch(line); parts != nil {
			return Trace{Error: parts[3], Location: relative(filepath.Clean(parts[1])) + ":" + parts[2]}, true
		}
	}
	return Trace{}, false
}

// loggedError reads the entry with which a Go manager gives up. Nothing may follow it but its stack,
// and a word from "go run" or make.
func loggedError(output []string) (Trace, bool) {
	for at, line := range slices.Backward(output) {
		if parts := klogError.FindStringSubmatch(line); parts != nil {
			return Trace{Error: parts[2], Location: parts[1]}, true
		}
		if parts := zapError.FindStringSubmatch(line); parts != nil {
			return Trace{Error: strings.ReplaceAll(parts[1], "\t", " "), Location: goLocation(output[at:])}, true
		}
		var entry struct{ Msg, Error, Stacktrace string }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Stacktrace != "" {
			message := strings.TrimSuffix(entry.Msg+": "+entry.Error, ": ")
			return Trace{Error: message, Location: goLocation(strings.Split(entry.Stacktrace, "\n"))}, true
		}
		if !isFrame(output, at) && !wrapperRemark.MatchString(line) {
			break
		}
	}
	return Trace{}, false
}

var wrapperRemark = regexp.MustCompile(`^(exit status \d+|make(\[\d+\])?: .*|)$`)
