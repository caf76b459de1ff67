package followup

import (
	"context"
	"encoding/json"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/proxy"
)

// Examine makes a call's checks at once, and leaves none out for its rate or for an earlier call. It is for
// a call whose request has ended. Stored names the object that the request stored, or is empty.
func (c *Checker) Examine(
	ctx context.Context, ex *proxy.Exchange, report analyze.Report, stored string,
) (updates []*records.Update) {
	var checks []check
	if stored != "" && report.Verdict == analyze.Patched && patchesStoredObject(report.Review) {
		checks = append(checks, c.readLatest(stored))
	}
	switch {
	case patchesNewPod(report):
		checks = append(checks, c.podPolicies)
	case report.Verdict == analyze.Converted:
		checks = append(checks, c.roundTrip)
	case failedOnList(ex, report):
		checks = append(checks, c.culprit)
	}

	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	for _, run := range checks {
		if u := run(ctx, ex, report); u != nil {
			updates = append(updates, u)
		}
	}
	return updates
}

// readLatest is readBack for a write that is known to be an object's latest.
func (c *Checker) readLatest(name string) check {
	return func(ctx context.Context, ex *proxy.Exchange, report analyze.Report) *records.Update {
		collection := history{client: c.cluster(), review: report.Review}.request()
		stored, err := kube.Into[json.RawMessage](ctx, collection.Suffix(name))
		if err != nil {
			return notChecked(err)
		}
		return c.judgeStored(ctx, ex, report, *stored)
	}
}
