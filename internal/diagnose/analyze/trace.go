package analyze

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/words"
)

// Trace is the gist of a stack trace.
type Trace struct {
	// Error is the panic or the exception.
	Error string
	// Location is the innermost line of the user's own code, as file:line.
	Location string
}

func (t Trace) String() string {
	if t.Location == "" {
		return t.Error
	}
	return t.Error + ", at " + t.Location
}

func (t Trace) shortened() Trace {
	t.Error = words.Cut(strings.TrimSpace(t.Error), maxErrorLength)
	return t
}

const (
	// maxErrorLength limits Trace.Error.
	maxErrorLength = 200
	// maxMessageLines is how far below a thrown error its first frame may be.
	maxMessageLines = 10

	pythonHeading = "Traceback (most recent call last):"
)

var (
	goPanic = regexp.MustCompile(`(?:http2?: panic serving \S+: |^panic: |^fatal error: )(.*)|"panic": ?"([^"]*)`)
	goFrame = regexp.MustCompile(`^\s+((?:[A-Za-z]:)?\S[^:]*\.go):(\d+)`)
	// Library code is in the module cache, a vendor directory, or the standard library.
	goLibrary = regexp.MustCompile(`@v\d|/vendor/|(^|/src/)(runtime|net|internal|reflect|sync|encoding|crypto|` +
		`strings|bytes|slices|maps|sort|regexp|fmt|io|bufio|strconv|context|log|time|os)/([a-z0-9]+/)*[a-z0-9_]+\.go$`)

	pythonFrame   = regexp.MustCompile(`^\s*File "([^"]+)", line (\d+)`)
	pythonError   = regexp.MustCompile(`^[A-Za-z_][\w.]*(: .*)?$`)
	pythonLibrary = regexp.MustCompile(`site-packages|dist-packages|` +
		`[/\\][lL]ib[/\\](python[\d.]+[/\\]|http[/\\]|json[/\\]|socketserver)|^<`)

	thrown = regexp.MustCompile(`(?:^|\s)((?:[a-z][\w$]*\.)*(?:[A-Z][\w$]*)?(?:Error|Exception)` +
		`(?: \[\w+\])?(?:: .*)?)$`)
	nodeFrame   = regexp.MustCompile(`^\s+at (?:.*\()?(?:file://)?([^()]+?):(\d+):\d+\)?(?: \{)?$`)
	nodeLibrary = regexp.MustCompile(`node:|node_modules`)
	javaFrame   = regexp.MustCompile(`^\s+at (?:\S+/)?([\w.$<>]+)\(([\w$]+\.(?:java|kt|scala)):(\d+)\)`)
	javaLibrary = regexp.MustCompile(`^(java|javax|jakarta|jdk|sun|com\.sun|kotlin|scala|` +
		`org\.(springframework|apache|eclipse|jboss)|io\.(quarkus|vertx|netty|fabric8|micronaut|javaoperatorsdk)|` +
		`com\.(fasterxml|google))\.`)
)

// ParseTrace finds the last Go, Python, Node or Java stack trace in a
// process's output.
func ParseTrace(output []string) (Trace, bool) {
	var lines []string
	for _, line := range output {
		lines = append(lines, unfoldJSON(line)...)
	}
	var cause Trace
	for start, head := range slices.Backward(lines) {
		trace, ok := traceAt(lines[start:])
		if !ok {
			continue
		}
		trace.Error = cmp.Or(cause.Error, trace.Error)
		// Java leaves out of a cause the frames that it shares with the exception above it.
		if trace.Location != "" || !strings.HasPrefix(head, "Caused by: ") {
			return trace.shortened(), true
		}
		cause = trace
	}
	return cause.shortened(), cause.Error != ""
}

// traceAt reads a trace that starts with the first line.
func traceAt(lines []string) (Trace, bool) {
	for _, parse := range []func([]string) (Trace, bool){goTrace, pythonTrace, thrownTrace} {
		if trace, ok := parse(lines); ok {
			return trace, true
		}
	}
	return Trace{}, false
}

// unfoldJSON opens the trace that a structured logger, such as
// controller-runtime's, has put in one line.
func unfoldJSON(line string) []string {
	_, fields, _ := strings.Cut(line, "{")
	if !strings.Contains(fields, `"stacktrace"`) {
		return []string{line}
	}

	var entry struct{ Panic, Stacktrace string }
	if json.Unmarshal([]byte("{"+fields), &entry) != nil || entry.Panic == "" {
		return []string{line}
	}
	return append([]string{"panic: " + entry.Panic}, strings.Split(entry.Stacktrace, "\n")...)
}

func goTrace(lines []string) (Trace, bool) {
	head := goPanic.FindStringSubmatch(lines[0])
	if head == nil {
		return Trace{}, false
	}
	return Trace{Error: "panic: " + head[1] + head[2], Location: goLocation(lines)}, true
}

// goLocation is the innermost frame of a stack that is not in a library.
func goLocation(lines []string) string {
	// Frames above the call of panic are the deferred functions that report it.
	if at := slices.IndexFunc(lines, func(l string) bool { return strings.HasPrefix(l, "panic(") }); at > 0 {
		lines = lines[at:]
	}
	for i := 1; i < len(lines); i++ {
		frame := goFrame.FindStringSubmatch(lines[i])
		if frame != nil && !isGoLibrary(lines[i-1], frame[1]) {
			return relative(frame[1]) + ":" + frame[2]
		}
	}
	return ""
}

func isGoLibrary(function, file string) bool {
	// The standard library's functions have no dot before their first slash.
	host, _, hasPath := strings.Cut(function, "/")
	inModule := hasPath && strings.Contains(host, ".")
	if inModule || strings.HasPrefix(function, "main.") {
		return strings.Contains(file, "@v") || strings.Contains(file, "/vendor/")
	}
	return goLibrary.MatchString(file)
}

func pythonTrace(lines []string) (Trace, bool) {
	if !strings.HasSuffix(lines[0], pythonHeading) {
		return Trace{}, false
	}
	var trace Trace
	for _, line := range lines[1:] {
		if frame := pythonFrame.FindStringSubmatch(line); frame != nil && !pythonLibrary.MatchString(frame[1]) {
			trace.Location = relative(frame[1]) + ":" + frame[2]
		} else if pythonError.MatchString(line) {
			trace.Error = line
			break
		}
	}
	trace.Error = cmp.Or(trace.Error, "an exception")
	return trace, true
}

// thrownTrace reads Node's and Java's form: the error, then "at" lines.
func thrownTrace(lines []string) (Trace, bool) {
	head := thrown.FindStringSubmatch(lines[0])
	first := slices.IndexFunc(lines[:min(len(lines), maxMessageLines)], thrownFrame.MatchString)
	if head == nil || first < 1 {
		return Trace{}, false
	}

	trace := Trace{Error: head[1]}
	for _, line := range lines[first:] {
		trace.Location = ownLocation(line)
		if trace.Location != "" || !thrownFrame.MatchString(line) {
			break
		}
	}
	return trace, true
}

// ownLocation is the file and line of a Java or Node frame, or "" for one in a library.
func ownLocation(line string) string {
	if frame := javaFrame.FindStringSubmatch(line); frame != nil && !javaLibrary.MatchString(frame[1]) {
		return frame[2] + ":" + frame[3]
	}
	if frame := nodeFrame.FindStringSubmatch(line); frame != nil && !nodeLibrary.MatchString(frame[1]) {
		return relative(frame[1]) + ":" + frame[2]
	}
	return ""
}

// relative shortens a path in the working directory.
func relative(path string) string {
	if dir, err := os.Getwd(); err == nil {
		if short, err := filepath.Rel(dir, path); err == nil && filepath.IsLocal(short) {
			return short
		}
	}
	return path
}
