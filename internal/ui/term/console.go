package term

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/whdev/whdev/internal/base/backlog"
	"github.com/whdev/whdev/internal/base/panics"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

const (
	// maxQueued is how much output waits for a blocked terminal before lines are dropped.
	maxQueued  = 32 << 20
	bufferSize = 64 << 10
	// closeLimit is how long Close waits for a blocked terminal.
	closeLimit = 2 * time.Second
	// tickEvery is how often ended bursts and a closed pipe are looked for.
	tickEvery = burstGap / 4

	// labelWidth is that of the first column of steps and banners.
	labelWidth = 12
)

// level is a notice's, as -o json spells it.
type level string

const (
	levelInfo    level = "info"
	levelWarning level = "warning"
)

type noticeEvent struct {
	Event   string `json:"event"`
	Level   level  `json:"level"`
	Message string `json:"message"`
}

type outputEvent struct {
	Event string `json:"event"`
	From  string `json:"from"`
	Line  string `json:"line"`
}

// Console is a live run's terminal: data on stdout, progress on stderr, in one
// order. Its methods never wait for either.
type Console struct {
	// Only the queue's consumer uses the printers, stdout, bursts and traces.
	queue          *backlog.Queue[entry]
	data, progress Printer
	stdout         *bufio.Writer
	bursts         bursts
	traces         traces

	broken     chan struct{}
	markBroken func()
	closed     chan struct{}
	// failure is the error of a write to stdout, unless that only lost its reader.
	failure atomic.Pointer[error]
}

// NewConsole starts a console. Close it to see the last lines.
func NewConsole(stdout, stderr io.Writer, asJSON, verbose bool) *Console {
	c := &Console{
		stdout: bufio.NewWriterSize(stdout, bufferSize),
		bursts: bursts{},
		broken: make(chan struct{}),
		closed: make(chan struct{}),
	}
	c.markBroken = sync.OnceFunc(func() { close(c.broken) })
	c.data = Printer{Out: c.stdout, Style: StyleFor(stdout), JSON: asJSON, Verbose: verbose}
	c.progress = Printer{Out: stderr, Style: StyleFor(stderr)}
	c.queue = backlog.New(maxQueued, c.show)
	go c.tick(stdout)
	return c
}

func (c *Console) add(write func(), size int) { c.queue.Add(entry{write: write}, size) }

func (c *Console) tick(stdout io.Writer) {
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	for {
		select {
		case <-c.closed:
			return
		case <-ticker.C:
		}
		if readerGone(stdout) {
			c.add(c.markBroken, 0)
		}
		c.queue.Nudge()
	}
}

// Broken is closed when nobody reads stdout any more, or a write to it has failed.
func (c *Console) Broken() <-chan struct{} { return c.broken }

// Err tells, after Close, why output was lost. A reader that has had enough, as head does, is no error.
func (c *Console) Err() error {
	if failure := c.failure.Load(); failure != nil {
		return fmt.Errorf("writing the output: %w", *failure)
	}
	return nil
}

// Close writes what is queued, unless the terminal is blocked.
func (c *Console) Close() {
	close(c.closed)
	endEveryBurst := func() { c.bursts.report(&c.data, time.Now().Add(burstGap)) }
	c.add(endEveryBurst, 0)
	c.queue.Close(closeLimit)
}

func (c *Console) show(batch []entry, dropped int) {
	now := time.Now()
	for _, e := range batch {
		if c.showsAll() {
			c.write(e)
		} else {
			c.write(c.traces.add(e, now)...)
		}
	}
	select {
	case <-c.closed:
		c.write(c.traces.take()...)
	default:
		c.write(c.traces.due(now)...)
	}
	c.bursts.report(&c.data, time.Now())
	c.flush()
	if dropped > 0 {
		const explanation = " not shown, because the output was blocked; whdev logs has the calls"
		c.notice(levelWarning, words.Count(dropped, "line")+explanation)
		c.flush()
	}
}

// showsAll reports whether nothing is folded.
func (c *Console) showsAll() bool { return c.data.JSON || c.data.Verbose }

func (c *Console) write(entries ...entry) {
	for _, e := range entries {
		if e.write == nil {
			c.data.Printf("%s %s\n", c.data.Style.paint(dim, e.from+" |"), Clean(e.line))
		} else if err := panics.Catch(e.write); err != nil {
			c.notice(levelWarning, "a line is not shown: "+err.Error())
		}
	}
}

func (c *Console) flush() {
	err := c.stdout.Flush()
	if err == nil {
		return
	}
	if !isClosedPipe(err) {
		c.failure.Store(&err)
	}
	c.markBroken()
}

// Expect makes room for a webhook's name before its first call.
func (c *Console) Expect(webhook string) { c.add(func() { c.data.Expect(webhook) }, 0) }

// Call shows a call. In text, a burst of like calls is folded.
// A shadowed call waits for its comparison.
func (c *Console) Call(call *records.Call) {
	if call.Shadow != nil && !c.showsAll() {
		return
	}
	write := func() {
		if c.showsAll() || !c.bursts.folds(call, time.Now()) {
			c.data.Call(call)
		}
	}
	c.queue.Add(entry{write: write, call: call}, call.Size())
}

// Update shows what was learnt about an earlier call.
func (c *Console) Update(u *records.Update) {
	if u.Call != nil && !c.showsAll() {
		c.addDifference(u)
		return
	}
	c.add(func() {
		if c.data.JSON || u.Shadow != nil {
			c.data.Update(u)
			return
		}
		// Updates are folded as calls are. Their line then reads "later findings:".
		asCall := records.Summary{ID: u.ID, Operation: "later", Kind: "findings:", Findings: u.Findings}
		if len(u.Findings) > 0 && !c.bursts.folds(&records.Call{Summary: asCall}, time.Now()) {
			c.data.Update(u)
		}
	}, u.Size())
}

// addDifference shows a shadowed call, unless both webhooks gave the same answer.
func (c *Console) addDifference(u *records.Update) {
	if u.Shadow.Result == records.ShadowSame {
		return
	}
	compared := *u.Call
	compared.Findings = nil // they are the installed webhook's
	compared.Apply(u)
	write := func() {
		if !c.bursts.folds(&compared, time.Now()) {
			c.data.difference(&compared)
		}
	}
	c.queue.Add(entry{write: write, call: compared.AsShadowed()}, u.Size())
}

// Event prints an object with -o json, and nothing in text.
func Event[T any](c *Console, event T) {
	if c.data.JSON {
		line := records.Line(event)
		c.add(func() { _, _ = c.stdout.Write(line) }, len(line)) // flush reports the error
	}
}

// Output shows a line that the webhook or its build printed.
func (c *Console) Output(from, line string) {
	if c.data.JSON {
		Event(c, outputEvent{Event: "output", From: from, Line: line})
		return
	}
	c.queue.Add(entry{from: from, line: line}, len(line))
}

// Finding shows a problem that belongs to no call.
func (c *Console) Finding(f findings.Finding) {
	c.add(func() {
		if c.data.JSON {
			c.data.Finding(f, "")
		}
		c.flush()
		c.progress.Finding(f, "")
	}, 0)
}

// Step shows a finished step of start-up, with its time.
func (c *Console) Step(name, result string, took time.Duration) {
	c.add(func() {
		c.flush()
		p := &c.progress
		mark := p.Style.paint(green, "✓")
		const resultColumn = labelWidth + 3 // after the mark, the name and two spaces
		first, details, hasDetails := strings.Cut(CleanLines(result, strings.Repeat(" ", resultColumn)), "\n")
		duration := p.Style.paint(dim, "("+words.Duration(took)+")")
		p.Printf("%s %-*s %s %s\n", mark, labelWidth, name, first, duration)
		if hasDetails {
			p.Printf("%s\n", details)
		}
	}, 0)
}

// Say shows news of the run.
func (c *Console) Say(format string, args ...any) {
	c.addNotice(levelInfo, fmt.Sprintf(format, args...))
}

// Warn shows something that the user may need to act on.
func (c *Console) Warn(format string, args ...any) {
	c.addNotice(levelWarning, fmt.Sprintf(format, args...))
}

func (c *Console) addNotice(level level, text string) {
	c.add(func() { c.notice(level, text) }, len(text))
}

func (c *Console) notice(level level, text string) {
	if c.data.JSON {
		line := records.Line(noticeEvent{Event: "notice", Level: level, Message: text})
		_, _ = c.stdout.Write(line) // flush reports the error
	}
	c.flush()
	mark := c.progress.Style.paint(cyan, "•")
	if level == levelWarning {
		mark = c.progress.Style.paint(yellow, "!")
	}
	c.progress.Printf("%s %s\n", mark, CleanLines(text, "  "))
}

// Banner shows a heading over rows of a label and a text.
func (c *Console) Banner(heading string, rows [][2]string) {
	c.add(func() {
		c.flush()
		p := &c.progress
		p.Printf("\n%s\n", p.Style.paint(bold, Clean(heading)))
		for _, row := range rows {
			p.Printf("  %s %s\n", p.Style.paint(dim, fmt.Sprintf("%-*s", labelWidth, row[0])), Clean(row[1]))
		}
		p.Printf("\n")
	}, 0)
}
