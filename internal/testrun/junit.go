package testrun

import (
	"encoding/xml"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/whdev/whdev/internal/base/private"
	"github.com/whdev/whdev/internal/calls/cases"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/ui/term"
)

const suiteName = "whdev"

type junitReport struct {
	XMLName xml.Name `xml:"testsuites"`
	junitCounts
	Suite junitSuite `xml:"testsuite"`
}

type junitCounts struct {
	Name     string  `xml:"name,attr"`
	Tests    int     `xml:"tests,attr"`
	Failures int     `xml:"failures,attr"`
	Errors   int     `xml:"errors,attr"`
	Time     seconds `xml:"time,attr"`
}

type junitSuite struct {
	junitCounts
	Cases []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name      string        `xml:"name,attr"`
	ClassName string        `xml:"classname,attr"`
	Time      seconds       `xml:"time,attr"`
	Failure   *junitFailure `xml:"failure"`
}

type junitFailure struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

type seconds float64

// MarshalText writes no exponent, which some readers refuse.
func (s seconds) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%.3f", float64(s)), nil }

// resultOfError stands for a run that has not got to its end.
func resultOfError(err error) cases.Result {
	return cases.Result{File: "whdev test", Status: cases.Failed, Problem: err.Error()}
}

// BeginJUnit writes a report of failure, so that an earlier one does not stand for this run, however that ends.
func (f Flags) BeginJUnit() error {
	unfinished := errors.New("it has not got to its end; its own output says why")
	return f.writeJUnit([]cases.Result{resultOfError(unfinished)})
}

func (f Flags) writeJUnit(results []cases.Result) error {
	if f.JUnit == "" {
		return nil
	}
	text, err := junitOf(results)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(f.JUnit), 0o750)
	}
	if err == nil {
		err = private.Replace(f.JUnit, text)
	}
	if err != nil {
		return fmt.Errorf("--junit: %w", err)
	}
	return nil
}

func junitOf(results []cases.Result) ([]byte, error) {
	all := junitSuite{junitCounts: junitCounts{Name: suiteName, Tests: len(results)}}
	for _, result := range results {
		took := seconds(records.Duration(result.Took).Seconds())
		one := junitCase{Name: filepath.ToSlash(result.File), ClassName: suiteName, Time: took}
		if result.HasFailed() {
			var details strings.Builder
			(&term.Printer{Out: &details}).Case(result)
			one.Failure = &junitFailure{Message: term.Clean(result.Reason()), Text: details.String()}
			all.Failures++
		}
		all.Time += took
		all.Cases = append(all.Cases, one)
	}
	text, err := xml.MarshalIndent(junitReport{junitCounts: all.junitCounts, Suite: all}, "", "  ")
	return []byte(xml.Header + string(text) + "\n"), err
}
