package term

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/proxy"
)

const (
	// A burst is like calls with gaps under burstGap. Its first burstShown calls are shown,
	// and the rest are counted in one line, or one every burstReport.
	burstGap    = time.Second
	burstShown  = 3
	burstReport = 10 * time.Second
)

// burstKey is what the calls in one burst share.
type burstKey struct {
	webhook, operation, kind, to string
	verdict                      analyze.Verdict
	// codes has those of the findings, each after a space.
	codes    string
	hookType proxy.HookType
	patch    [sha256.Size]byte
	// crashedAt is the file and line of a trace.
	crashedAt string
	// difference is what a shadow has found.
	difference string
}

type burst struct {
	seen     int
	lastSeen time.Time

	// These describe the calls that were left out since the last line.
	folded          int
	foldedSince     time.Time
	firstID, lastID int
	slowest         float64
}

// bursts folds calls that are alike, so that a flood of them stays readable.
type bursts map[burstKey]*burst

func keyOf(c *records.Call) burstKey {
	key := burstKey{
		webhook: c.Hook.Name, hookType: c.Type, operation: c.Operation, kind: c.Kind, to: c.To, verdict: c.Verdict,
	}
	if c.Verdict == analyze.Patched && c.Shadow == nil {
		key.patch = patchDigest(c)
	}
	if trace, hasTrace := analyze.ParseTrace(c.Output); hasTrace {
		key.crashedAt = trace.Location
	}
	for _, finding := range c.Findings {
		key.codes += " " + string(finding.Code)
		if c.Shadow != nil {
			key.difference += finding.Message + finding.Cause
		}
	}
	return key
}

// patchDigest is blind to the order of operations on different paths, which a library may take from a map.
func patchDigest(c *records.Call) [sha256.Size]byte {
	patch, _ := jsondoc.Lookup(c.ReadableResponse(), "patch")
	if operations, isList := patch.(jsondoc.List); isList {
		slices.SortStableFunc(operations, func(a, b jsondoc.Value) int {
			return cmp.Compare(jsondoc.Get[string](a, "path"), jsondoc.Get[string](b, "path"))
		})
	}
	return sha256.Sum256(jsondoc.Encode(patch))
}

// folds counts a call, and reports whether it is to be left out.
func (all bursts) folds(c *records.Call, now time.Time) bool {
	key := keyOf(c)
	b := all[key]
	if b == nil {
		b = &burst{}
		all[key] = b
	}
	b.seen++
	b.lastSeen = now

	shown := burstShown
	if c.Verdict == analyze.Converted {
		shown = 1 // every served version's cache converts each object, so even one write is a burst
	}
	if b.seen <= shown {
		return false
	}

	if b.folded == 0 {
		b.firstID = c.ID
		b.foldedSince = now
		b.slowest = 0
	}
	b.folded++
	b.lastID = c.ID
	b.slowest = max(b.slowest, c.Timing.Webhook)
	return true
}

// report writes a line for each burst that has ended or run long.
func (all bursts) report(p *Printer, now time.Time) {
	byFirstCall := func(a, b burstKey) int { return all[a].firstID - all[b].firstID }
	for _, key := range slices.SortedFunc(maps.Keys(all), byFirstCall) {
		b := all[key]
		ended := now.Sub(b.lastSeen) >= burstGap
		isDue := ended || now.Sub(b.foldedSince) >= burstReport
		if b.folded > 0 && isDue {
			p.Printf("   …  %s\n", p.Style.paint(verdictColour(key.verdict), Clean(b.describe(key))))
			b.folded = 0
		}
		if ended {
			delete(all, key)
		}
	}
}

func (b *burst) describe(key burstKey) string {
	ids := fmt.Sprintf("%d-%d", b.firstID, b.lastID)
	if b.folded == 1 {
		ids = fmt.Sprint(b.firstID)
	}
	calls := fmt.Sprintf("%s %s %s %s%s", key.webhook, key.operation, key.kind, key.verdict, key.codes)
	return fmt.Sprintf("%d more like it (%s): %s, slowest %s", b.folded, ids, calls, milliseconds(b.slowest))
}
