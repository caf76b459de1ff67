package followup

import (
	"bytes"
	"context"
	"encoding/json"
	"path"
	"slices"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/crdschema"
	"github.com/whdev/whdev/proxy"
)

// trip is one converted object, which is to be converted back.
type trip struct {
	shape               shape
	original, converted json.RawMessage
	result              tripResult
}

type tripResult int

const (
	unanswered tripResult = iota
	sound
	lossy
)

func (t trip) size() int { return len(t.original) + len(t.converted) }

// ForgetRoundTrips has each set of fields tried again, as after a change to the webhook's code.
func (c *Checker) ForgetRoundTrips() { c.shapes.forget() }

// tripsOf has the objects of a conversion that are wanted, and keeps nothing else of it alive.
func tripsOf(report analyze.Report, isWanted func(trip) bool) (trips []trip) {
	for i, original := range report.Review.Objects {
		object := jsondoc.Parse(original)
		if jsondoc.Get[string](object, "metadata", "name") == "" { // part of an object, from server-side apply
			continue
		}
		t := trip{shape: shapeOf(object, report.Review.DesiredAPIVersion), original: original}
		t.converted = report.ConvertedObjects[i]
		if isWanted(t) {
			t.original = bytes.Clone(t.original)
			t.converted = bytes.Clone(t.converted)
			trips = append(trips, t)
		}
	}
	return trips
}

// startRoundTrips checks each object that has a new set of fields. Unlike the other
// checks it waits for the limiter, since that set may never come again.
func (c *Checker) startRoundTrips(ex *proxy.Exchange, report analyze.Report) {
	trips := tripsOf(report, c.shapes.claim)
	if len(trips) == 0 {
		return
	}
	id := ex.ID
	request := withoutObjects(ex, report.Review)
	check := func() (u *records.Update) {
		defer func() {
			for _, t := range trips {
				c.shapes.release(t)
			}
		}()
		if c.roundTrips.Wait(c.life) != nil {
			return nil
		}
		ctx, cancel := context.WithTimeout(c.life, checkTimeout)
		defer cancel()
		return c.convertBack(ctx, request, trips)
	}
	go c.safely(func() {
		if u := check(); u != nil && c.life.Err() == nil {
			c.update(id, u)
		}
	})
}

// roundTrip checks one object for each set of fields in a call, whatever earlier calls had.
func (c *Checker) roundTrip(ctx context.Context, ex *proxy.Exchange, report analyze.Report) *records.Update {
	var ofThisCall shapes
	return c.convertBack(ctx, withoutObjects(ex, report.Review), tripsOf(report, ofThisCall.claim))
}

// convertBack gives each trip its result. It prunes and defaults what was converted, as the API server does.
func (c *Checker) convertBack(ctx context.Context, request replay.Request, trips []trip) *records.Update {
	if len(trips) == 0 {
		return nil
	}
	through := webhook.HeadOf(trips[0].converted).APIVersion
	crd := c.installedCRD(ctx, request.Hook.Configuration)
	schemas := map[string]*crdschema.Schema{}
	schemaOf := func(apiVersion string) *crdschema.Schema {
		if schemas[apiVersion] == nil {
			schemas[apiVersion] = crdschema.Of(crd, apiVersion)
		}
		return schemas[apiVersion]
	}

	var found []findings.Finding
	for i, t := range trips {
		own := webhook.HeadOf(t.original).APIVersion
		_, back := c.convert(ctx, request, schemaOf(through).AsStored(t.converted), own)
		if back.Verdict != analyze.Converted {
			continue
		}
		trips[i].result = sound
		losses := analyze.Losses(t.original, schemaOf(own).AsStored(back.ConvertedObjects[0]))
		if len(losses) == 0 {
			continue
		}
		trips[i].result = lossy
		if f := analyze.Lossy(path.Base(through), losses); !slices.Contains(found, f) {
			found = append(found, f)
		}
	}
	return updateWith(found...)
}

// installedCRD is nil if it cannot be read. Nothing is pruned then.
func (c *Checker) installedCRD(ctx context.Context, name string) *webhook.CRD {
	if c.cluster == nil {
		return nil
	}
	crd, err := kube.Get[webhook.CRD](ctx, c.cluster(), names.CRDPath(name))
	if err != nil {
		return nil
	}
	return crd
}
