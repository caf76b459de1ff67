package term

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
)

const (
	// A burst is like calls with gaps under burstGap. Its first calls are shown,
	// and the rest are counted in one line, or one every burstReport.
	burstGap    = time.Second
	burstShown  = 3
	burstReport = 10 * time.Second
)

// likeness is what calls in one burst share.
type likeness struct {
	webhook, operation, kind, to string
	verdict                      analyze.Verdict
	codes                        string
}

type burst struct {
	seen, folded    int
	firstID, lastID int
	since, last     time.Time
	slowest         float64
}

// directory folds bursts of like calls.
type folder map[likeness]*burst

// folds counts a call, and reports whether it is to be left out.
func (f folder) folds(c *records.Summary, now time.Time) bool {
	key := likeness{c.Hook.Name, c.Operation, c.Kind, c.To, c.Verdict, ""}
	for _, finding := range c.Findings {
		key.codes += " " + string(finding.Code)
	}
	b := f[key]
	if b == nil {
		b = &burst{}
		f[key] = b
	}
	b.seen, b.last = b.seen+1, now
	// Every served version's cache converts each object, so these come in threes.
	if b.seen <= burstShown && (b.seen == 1 || c.Verdict != analyze.Converted) {
		return false
	}
	if b.folded == 0 {
		b.firstID, b.since, b.slowest = c.ID, now, 0
	}
	b.folded, b.lastID, b.slowest = b.folded+1, c.ID, max(b.slowest, c.Timing.Webhook)
	return true
}

// report writes a line for each burst that has ended or run long.
func (f folder) report(p *Printer, now time.Time) {
	for _, key := range slices.SortedFunc(maps.Keys(f), func(a, b likeness) int { return f[a].firstID - f[b].firstID }) {
		b := f[key]
		ended := now.Sub(b.last) >= burstGap
		if b.folded > 0 && (ended || now.Sub(b.since) >= burstReport) {
			ids := fmt.Sprintf("%d-%d", b.firstID, b.lastID)
			if b.folded == 1 {
				ids = fmt.Sprint(b.firstID)
			}
			p.Printf("   …  %s\n", p.Style.paint(verdictColour(key.verdict), Clean(fmt.Sprintf("%d more like it (%s): %s %s %s %s%s, slowest %s",
				b.folded, ids, key.webhook, key.operation, key.kind, key.verdict, key.codes, words.Duration(records.Duration(b.slowest))))))
			b.folded = 0
		}
		if ended {
			delete(f, key)
		}
	}
}
