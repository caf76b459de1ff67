package check

import (
	"context"
	"encoding/json"
	"fmt"
	"path"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
)

// trip is an object's way to another version and back.
type trip struct {
	// call is the one that failed, or else the first.
	call   *records.Call
	losses []analyze.Loss
}

func (t trip) hasFailed() bool { return t.call.Verdict != analyze.Converted }

// thereAndBack prunes each answer and gives it its defaults, as the API server does.
func (c *Checker) thereAndBack(ctx context.Context, v variant, through string) (trip, error) {
	first, there, err := c.convert(ctx, v, through)
	if err != nil || there == nil {
		return trip{call: first}, err
	}
	second, back, err := c.convert(ctx, v.of(there), webhook.HeadOf(v.object).APIVersion)
	if err != nil || back == nil {
		return trip{call: second}, err
	}
	return trip{call: first, losses: analyze.Losses(c.schemaOf(v.object).Prune(v.object), back)}, nil
}

// convert returns no object if the call fails.
func (c *Checker) convert(ctx context.Context, v variant, to string) (*records.Call, json.RawMessage, error) {
	call, report, err := c.send(ctx, v.towards(to))
	if err != nil || report.Verdict != analyze.Converted {
		return call, nil, err
	}
	converted := report.ConvertedObjects[0]
	return call, c.schemaOf(converted).AsStored(converted), nil
}

// roundTrips takes the object to each other version and back.
func (c *Checker) roundTrips(ctx context.Context, fault *failure) ([]findings.Finding, error) {
	own := webhook.HeadOf(fault.object).APIVersion
	for _, through := range c.versionsOf(fault.variant) {
		if through == own {
			continue
		}
		result, err := c.thereAndBack(ctx, fault.variant, through)
		if err != nil {
			return nil, err
		}
		fault.call = result.call
		if result.hasFailed() {
			return nil, nil
		}
		if len(result.losses) > 0 {
			fault.variant = fault.named("there and back")
			fault.lost = lossKeys(fault.object, through, result.losses)
			return []findings.Finding{analyze.Lossy(path.Base(through), result.losses)}, nil
		}
	}
	return nil, nil
}

// lossKeys are the same for a field that both directions between two versions lose, since that is one bug.
func lossKeys(object json.RawMessage, through string, losses []analyze.Loss) (keys []string) {
	head := webhook.HeadOf(object)
	versions := []string{min(head.APIVersion, through), max(head.APIVersion, through)}
	for _, loss := range losses {
		keys = append(keys, fmt.Sprint(head.Kind, versions, withoutIndexes(loss.Path)))
	}
	return keys
}

// versionsOf are the apiVersion that a conversion asks for, and then the rest of its CRD's.
func (c *Checker) versionsOf(v variant) []string {
	versions := []string{v.field("desiredAPIVersion")}
	crd := c.crdOf(v.object)
	if crd == nil {
		return versions
	}
	for _, version := range crd.Spec.Versions {
		if other := crd.Spec.Group + "/" + version.Name; other != versions[0] {
			versions = append(versions, other)
		}
	}
	return versions
}
