package followup

import (
	"context"
	"encoding/json"
	"errors"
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
const (
	// maxSingles is how many objects of a failed list are tried alone.
	maxSingles     = 200
	maxShapes      = 10_000
	convertTimeout = 5 * time.Second
)

// isNewShape reports whether a conversion's first object has a set of fields
// that was not yet taken there and back.
func (c *Checker) isNewShape(review *webhook.Review) bool {
	if !hasWholeObject(review) {
		return false
	}
	object := jsondoc.Parse(review.Objects[0])

	if len(c.roundTrips) > maxShapes {
		clear(c.roundTrips)
	}
	shape := shapeOf(object, review.DesiredAPIVersion)
	seen := c.roundTrips[shape]
	c.roundTrips[shape] = true
	return !seen
}

// hasWholeObject is false of a conversion of part of an object, from server-side apply.
func hasWholeObject(review *webhook.Review) bool {
	return len(review.Objects) > 0 && webhook.HeadOf(review.Objects[0]).Metadata.Name != ""
}

// shapeOf hashes a conversion's direction, and the names of its object's fields outside metadata.
func shapeOf(object jsondoc.Value, to string) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(to + jsondoc.Get[string](object, "apiVersion") + jsondoc.Get[string](object, "kind")))
	jsondoc.Walk(object, func(at jsondoc.Path, _ jsondoc.Value) bool {
		_, _ = hash.Write([]byte(at.Last()))
		return !at.Under("metadata")
	})
	return hash.Sum64()
}

func (c *Checker) convert(
	ctx context.Context, ex *proxy.Exchange, review *webhook.Review, object json.RawMessage, to string,
) (*proxy.Exchange, analyze.Report) {
	request := replay.Again(ex.Hook, review).With("objects", []json.RawMessage{object}).With("desiredAPIVersion", to)
	sent := request.SendWithin(ctx, c.target, convertTimeout)
	return sent, c.analyzer.Analyze(sent)
}

// roundTrip converts an answer back, and compares.
func (c *Checker) roundTrip(ctx context.Context, ex *proxy.Exchange, report analyze.Report) *records.Update {
	original := report.Review.Objects[0]
	_, back := c.convert(ctx, ex, report.Review, report.ConvertedObjects[0], webhook.HeadOf(original).APIVersion)
	if back.Verdict != analyze.Converted {
		return nil
	}

	through := path.Base(report.Review.DesiredAPIVersion)
	if f, lossy := analyze.JudgeRoundTrip(original, back.ConvertedObjects[0], through); lossy {
		return updateWith(f)
	}
	return nil
}

// culprit finds the object that fails a list.
func (c *Checker) culprit(ctx context.Context, ex *proxy.Exchange, report analyze.Report) *records.Update {
	review := report.Review
	objects := review.Objects[:min(len(review.Objects), maxSingles)]
	culprit, found := analyze.FindCulprit(objects, func(object json.RawMessage) (bool, error) {
		sent, alone := c.convert(ctx, ex, review, object, review.DesiredAPIVersion)
		if !mayDependOnObject(sent) {
			return false, errors.New(sent.Failure.Detail)
		}
		return alone.Verdict == analyze.Converted, nil
	})
	if !found {
		return nil
	}
	return updateWith(analyze.FailsAlone(culprit))
}
