package followup

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

const (
	// maxSingles is how many objects of a failed list are tried alone.
	maxSingles     = 200
	convertTimeout = 5 * time.Second
)

func (c *Checker) convert(
	ctx context.Context, request replay.Request, object json.RawMessage, to string,
) (*proxy.Exchange, analyze.Report) {
	request = request.With("objects", []json.RawMessage{object}).With("desiredAPIVersion", to)
	sent := request.SendWithin(ctx, c.target, convertTimeout)
	return sent, c.analyzer.Analyze(sent)
}

// withoutObjects is a conversion's request, ready for others.
func withoutObjects(ex *proxy.Exchange, review *webhook.Review) replay.Request {
	return replay.Request{Hook: ex.Hook, Review: review.APIVersion}
}

// culprit finds the object that fails a list.
func (c *Checker) culprit(ctx context.Context, ex *proxy.Exchange, report analyze.Report) *records.Update {
	review := report.Review
	objects := review.Objects[:min(len(review.Objects), maxSingles)]
	culprit, found := analyze.FindCulprit(objects, func(object json.RawMessage) (bool, error) {
		sent, alone := c.convert(ctx, withoutObjects(ex, review), object, review.DesiredAPIVersion)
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
