// Package transcript pins what users read. It adds to testscript a command, whdev, that runs the
// program and appends the command line, both streams and the exit status to the file "got". A
// script ends with "cmp got want". After a change of wording, "make transcripts" rewrites each
// want; read the diff before you keep it.
package transcript

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"

	"github.com/kballard/go-shellquote"
	"github.com/rogpeppe/go-internal/testscript"
)

// Command is a command of a script.
type Command = func(ts *testscript.TestScript, negated bool, args []string)

// Params runs the scripts in testdata/script, with the given commands beside whdev.
func Params(setUp func(*testscript.Env) error, commands map[string]Command) testscript.Params {
	commands["whdev"] = whdev
	return testscript.Params{
		Dir:                "testdata/script",
		Setup:              setUp,
		Cmds:               commands,
		UpdateScripts:      os.Getenv("WHDEV_TEST_UPDATE") != "",
		RequireUniqueNames: true,
	}
}

// whdev runs the program in $WHDEV. It must succeed, or with "!" fail.
func whdev(ts *testscript.TestScript, negated bool, args []string) {
	err := ts.Exec(ts.Getenv("WHDEV"), args...)
	status := 0
	var exit *exec.ExitError
	if errors.As(err, &exit) {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	Record(ts, args, ts.ReadFile("stdout"), ts.ReadFile("stderr"), status)
	if failed := status != 0; failed != negated {
		ts.Fatalf("the exit status is %d", status)
	}
}

// Record appends one run of whdev to the transcript. Lines of stderr follow those of stdout, marked with "2|".
func Record(ts *testscript.TestScript, args []string, stdout, stderr string, status int) {
	var entry strings.Builder
	fmt.Fprintf(&entry, "$ whdev %s\n%s", shellquote.Join(args...), stdout)
	for line := range strings.Lines(stderr) {
		entry.WriteString(strings.TrimSpace("2| "+line) + "\n")
	}
	if status != 0 {
		fmt.Fprintf(&entry, "[exit status %d]\n", status)
	}

	file, err := os.OpenFile(ts.MkAbs("got"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	ts.Check(err)
	_, err = file.WriteString(scrub(ts, entry.String()) + "\n")
	ts.Check(errors.Join(err, file.Close()))
}

// scrub replaces what differs from one run to the next. A script's set-up names further
// variables in $SCRUB, whose values are replaced by their names.
func scrub(ts *testscript.TestScript, text string) string {
	for _, name := range append(strings.Fields(ts.Getenv("SCRUB")), "WORK") {
		if value := ts.Getenv(name); value != "" {
			text = strings.ReplaceAll(text, value, "$"+name)
		}
	}
	replacements := []struct{ pattern, placeholder string }{
		{`127\.0\.0\.1:\d{5}`, "127.0.0.1:PORT"},
		{`\b\d\d:\d\d:\d\d(\.\d+)?\b`, "CLOCK"},
		{` +\d+(\.\d+)?ms\b| +\d+\.\d+s\b`, " TIME"},
		{`\(\d+(\.\d+)?m?s\)`, "(TIME)"},
		{`valid until [-\d]+`, "valid until DATE"},
		{`(?m)^2\| \d+/\d+ trying the call .*\n`, ""}, // how much progress is shown depends on the speed
		{`(?m) +$`, ""},
	}
	for _, r := range replacements {
		text = regexp.MustCompile(r.pattern).ReplaceAllString(text, r.placeholder)
	}
	return text
}
