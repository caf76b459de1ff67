package followup

import (
	"context"
	"encoding/json"
	"hash/fnv"
	"path"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

// maxSingles is how many objects of a failed list are tried alone.
const maxSingles = 200

// isNewShape reports whether a conversion's first object has a set of fields
// that was not yet taken there and back.
func (c *Checker) isNewShape(review *webhook.Review) bool {
	if len(review.Objects) == 0 {
		return false
	}
	object, hash := jsondoc.Parse(review.Objects[0]), fnv.New64a()
	if jsondoc.Get[string](object, "metadata", "name") == "" { // part of an object, from server-side apply
		return false
	}
	_, _ = hash.Write([]byte(review.DesiredAPIVersion + jsondoc.Get[string](object, "apiVersion") + jsondoc.Get[string](object, "kind")))
	jsondoc.Walk(object, func(at jsondoc.Path, _ jsondoc.Value) bool {
		_, _ = hash.Write([]byte(at.Last()))
		return !at.Under("metadata")
	})
	if len(c.roundTrips) > 10_000 {
		clear(c.roundTrips)
	}
	seen := c.roundTrips[hash.Sum64()]
	c.roundTrips[hash.Sum64()] = true
	return !seen
}

func (c *Checker) convert(ctx context.Context, ex *proxy.Exchange, review *webhook.Review, object json.RawMessage, to string) (*proxy.Exchange, analyze.Report) {
	sent := replay.Again(ex.Hook, review).With("objects", []json.RawMessage{object}).With("desiredAPIVersion", to).SendWithin(ctx, c.target, 5*time.Second)
	return sent, c.analyzer.Analyze(sent)
}

// roundTrip converts an answer back, and compares.
func (c *Checker) roundTrip(ctx context.Context, ex *proxy.Exchange, report analyze.Report) *records.Update {
	original := report.Review.Objects[0]
	_, back := c.convert(ctx, ex, report.Review, report.ConvertedObjects[0], webhook.HeadOf(original).APIVersion)
	if back.Verdict != analyze.Converted {
		return nil
	}
	if f, lossy := analyze.JudgeRoundTrip(original, back.ConvertedObjects[0], path.Base(report.Review.DesiredAPIVersion)); lossy {
		return found(f)
	}
	return nil
}

// culprit finds the object that fails a list.
func (c *Checker) culprit(ctx context.Context, ex *proxy.Exchange, report analyze.Report) *records.Update {
	var bad json.RawMessage
	good := false
	for _, object := range report.Review.Objects[:min(len(report.Review.Objects), maxSingles)] {
		sent, alone := c.convert(ctx, ex, report.Review, object, report.Review.DesiredAPIVersion)
		if sent.Failure != nil && sent.Failure.Kind != proxy.Closed {
			return nil
		}
		if alone.Verdict == analyze.Converted {
			good = true
		} else if bad == nil {
			bad = object
		}
		if good && bad != nil {
			return found(analyze.FailsAlone(bad))
		}
	}
	return nil
}
