package term

import (
	"bufio"
	"fmt"
	"io"
	"time"

	"github.com/whdev/whdev/internal/base/backlog"
	"github.com/whdev/whdev/internal/base/panics"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

// Console is a live run's terminal: data on stdout, progress on stderr, in one
// order. Its methods never wait for either.
type Console struct {
	data, progress Printer
	stdout         *bufio.Writer
	queue          *backlog.Queue[func()]
	bursts         folder
	broken         chan struct{}
	stopTicking    func()
	brokenOnce     bool
}

// NewConsole starts a console. Close it to see the last lines.
func NewConsole(stdout, stderr io.Writer, asJSON, verbose bool) *Console {
	c := &Console{stdout: bufio.NewWriterSize(stdout, 64<<10), bursts: folder{}, broken: make(chan struct{})}
	c.data = Printer{Out: c.stdout, Style: StyleFor(stdout), JSON: asJSON, Verbose: verbose}
	c.progress = Printer{Out: stderr, Style: StyleFor(stderr)}
	c.queue = backlog.New(32<<20, c.show)
	done := make(chan struct{})
	c.stopTicking = func() { close(done) }
	go func() {
		for tick := time.Tick(burstGap / 4); ; {
			select {
			case <-done:
				return
			case <-tick:
				if readerGone(stdout) {
					c.queue.Add(c.markBroken, 0)
				}
				c.queue.Nudge()
			}
		}
	}()
	return c
}

// Broken is closed when nobody reads stdout any more.
func (c *Console) Broken() <-chan struct{} { return c.broken }

func (c *Console) markBroken() {
	if !c.brokenOnce {
		c.brokenOnce = true
		close(c.broken)
	}
}

// Close writes what is queued, unless the terminal is blocked.
func (c *Console) Close() {
	c.stopTicking()
	c.queue.Add(func() { c.bursts.report(&c.data, time.Now().Add(burstGap)) }, 0)
	c.queue.Close(2 * time.Second)
}

func (c *Console) show(batch []func(), dropped int) {
	for _, write := range batch {
		if err := panics.Catch(write); err != nil {
			c.notice("warning", "a line is not shown: "+err.Error())
		}
	}
	c.bursts.report(&c.data, time.Now())
	c.flush()
	if dropped > 0 {
		c.notice("warning", fmt.Sprintf("%s not shown, because the output was blocked; whdev logs has the calls", words.Count(dropped, "line")))
		c.flush()
	}
}

func (c *Console) flush() {
	if c.stdout.Flush() != nil {
		c.markBroken()
	}
}

// Expect makes room for a webhook's name before its first call.
func (c *Console) Expect(webhook string) { c.queue.Add(func() { c.data.Expect(webhook) }, 0) }

// Call shows a call. In text, a burst of like calls is folded.
func (c *Console) Call(call *records.Call) {
	c.queue.Add(func() {
		if c.data.JSON || c.data.Verbose || !c.bursts.folds(&call.Summary, time.Now()) {
			c.data.Call(call)
		}
	}, call.Size())
}

// Update shows what was learnt about an earlier call.
func (c *Console) Update(u *records.Update) {
	c.queue.Add(func() {
		like := records.Summary{ID: u.ID, Operation: "later", Kind: "findings:", Findings: u.Findings}
		if c.data.JSON || len(u.Findings) > 0 && !c.bursts.folds(&like, time.Now()) {
			c.data.Update(u)
		}
	}, 0)
}

// Event prints an object with -o json, and nothing in text.
func Event[T any](c *Console, event T) {
	if c.data.JSON {
		line := records.Line(event)
		c.queue.Add(func() { _, _ = c.stdout.Write(line) }, len(line)) // flush reports the error
	}
}

// Output shows a line that the webhook or its build printed.
func (c *Console) Output(from, line string) {
	if c.data.JSON {
		Event(c, struct {
			Event string `json:"event"`
			From  string `json:"from"`
			Line  string `json:"line"`
		}{"output", from, line})
		return
	}
	c.queue.Add(func() { c.data.Printf("%s %s\n", c.data.Style.paint(dim, from+" |"), Clean(line)) }, len(line))
}

// Finding shows a problem that belongs to no call.
func (c *Console) Finding(f findings.Finding) {
	c.queue.Add(func() {
		if c.data.JSON {
			c.data.Finding(f, "")
		}
		c.flush()
		c.progress.Finding(f, "")
	}, 0)
}

// Step shows a finished step of start-up, with its time.
func (c *Console) Step(name, result string, took time.Duration) {
	c.queue.Add(func() {
		c.flush()
		p := &c.progress
		p.Printf("%s %-12s %s %s\n", p.Style.paint(green, "✓"), name, CleanLines(result, "               "), p.Style.paint(dim, "("+words.Duration(took)+")"))
	}, 0)
}

// Say shows news of the run.
func (c *Console) Say(format string, args ...any) { c.add("info", fmt.Sprintf(format, args...)) }

// Warn shows something that the user may need to act on.
func (c *Console) Warn(format string, args ...any) { c.add("warning", fmt.Sprintf(format, args...)) }

func (c *Console) add(level, text string) { c.queue.Add(func() { c.notice(level, text) }, len(text)) }

func (c *Console) notice(level, text string) {
	if c.data.JSON {
		_, _ = c.stdout.Write(records.Line(struct { // flush reports the error
			Event   string `json:"event"`
			Level   string `json:"level"`
			Message string `json:"message"`
		}{"notice", level, text}))
	}
	c.flush()
	mark := c.progress.Style.paint(cyan, "•")
	if level == "warning" {
		mark = c.progress.Style.paint(yellow, "!")
	}
	c.progress.Printf("%s %s\n", mark, CleanLines(text, "  "))
}

// Banner shows a heading over rows of a label and a text.
func (c *Console) Banner(heading string, rows [][2]string) {
	c.queue.Add(func() {
		c.flush()
		p := &c.progress
		p.Printf("\n%s\n", p.Style.paint(bold, Clean(heading)))
		for _, row := range rows {
			p.Printf("  %s %s\n", p.Style.paint(dim, fmt.Sprintf("%-12s", row[0])), Clean(row[1]))
		}
		p.Printf("\n")
	}, 0)
}
