// Package term shows records and progress in a terminal, as text or JSON.
//
// A Printer formats calls and findings, for any command. A Console is a live run's: it puts a queue
// in front of two printers, so that a blocked terminal slows no call. Whatever comes from a
// cluster, a webhook or a file goes through Clean.
package term

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/whdev/whdev/internal/calls/records"
)

// Clean makes text from a cluster, webhook or file safe to print on one line,
// by spelling out what a terminal would act on.
func Clean(text string) string {
	if !strings.ContainsFunc(text, isUnsafe) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if isUnsafe(r) {
			out.WriteString(strings.Trim(fmt.Sprintf("%+q", r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func isUnsafe(r rune) bool {
	if r == '\t' {
		return false
	}
	return records.IsControl(r) || r == utf8.RuneError
}

// CleanLines is Clean for text of several lines. It indents all but the first.
func CleanLines(text, indent string) string {
	lines := strings.Split(strings.TrimRight(text, "\r\n"), "\n")
	for i, line := range lines {
		lines[i] = Clean(strings.TrimSuffix(line, "\r"))
	}
	return strings.Join(lines, "\n"+indent)
}

// IsTerminal reports whether w is an interactive terminal.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// Style colours text, or does not.
type Style bool

// StyleFor uses colour on a terminal, unless NO_COLOR is set.
func StyleFor(w io.Writer) Style { return Style(IsTerminal(w) && os.Getenv("NO_COLOR") == "") }

type colour string

const (
	plain  colour = ""
	bold   colour = "1"
	dim    colour = "2"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
	cyan   colour = "36"
)

func (s Style) paint(c colour, text string) string {
	if !s || c == plain || text == "" {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}
