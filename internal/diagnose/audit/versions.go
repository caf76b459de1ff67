package audit

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
)

// This file gives a webhook an object at another version than the listed one. The local webhook converts
// it, if the input says that it does so. Otherwise the cluster is asked for the object again.

// withLocalVersions adds the versions that only the input has, and that its conversion webhooks can provide.
func withLocalVersions(cluster *kube.Discovery, converted []webhook.CRD) *kube.Discovery {
	with := &kube.Discovery{Resources: slices.Clone(cluster.Resources), Unlisted: cluster.Unlisted}
	for _, local := range new(kube.Discovery).With(converted).Resources {
		_, isInstalled := cluster.Find(func(r kube.Resource) bool { return r.GroupResource() == local.GroupResource() })
		local.IsStored = true
		if isInstalled && local.Subresource == "" && !slices.Contains(cluster.Resources, local) {
			with.Resources = append(with.Resources, local)
		}
	}
	return with
}

// write is a chain's request at one version.
type write struct {
	replay.Write
	// changes counts the chain's patches that its object has.
	changes int
}

// newWrite is the request for a stored object, before any patch.
func (c *chain) newWrite(r kube.Resource, stored json.RawMessage) *write {
	w := &write{Write: replay.Write{Resource: r, Namespace: c.object.namespace, Name: c.object.name, User: c.user}}
	if r.IsNamespace() {
		w.Namespace = w.Name
	}
	fields := asStored(stored, r.Kind)
	if c.operation == admissionv1.Update {
		w.OldObject = fields.Encode()
		w.Object = w.OldObject
	} else {
		w.Object = replay.AsNew(fields, r).Encode()
	}
	c.writes[r] = w
	return w
}

// writeAt returns nil if the object cannot be had at that version.
func (c *chain) writeAt(ctx context.Context, r kube.Resource) *write {
	k := c.object.kind
	w := c.writes[r]
	if w == nil {
		stored := c.storedAt(ctx, r)
		if stored == nil {
			return nil
		}
		w = c.newWrite(r, stored)
	}
	if w.changes == c.changes {
		return w
	}

	patched := withMetadataOf(w.Object, c.latest.Object)
	if k.converted != nil {
		patched = c.convert(ctx, c.latest.Object, r)
	}
	if patched == nil {
		return nil
	}
	w.Object = patched
	w.changes = c.changes
	return w
}

// storedAt returns nil if the object is gone, or if it has reported why it cannot be had.
func (c *chain) storedAt(ctx context.Context, r kube.Resource) json.RawMessage {
	o := c.object
	if o.kind.converted != nil {
		return c.convert(ctx, asStored(o.json, o.kind.listed.Kind).Encode(), r)
	}
	item, err := kube.Into[json.RawMessage](ctx, c.client.Request(http.MethodGet, r.Path(o.namespace)).Suffix(o.name))
	if err == nil {
		return *item
	}
	if !apierrors.IsNotFound(err) && ctx.Err() == nil {
		c.tally.gap(o.kind.name()+" at "+r.Version, err.Error())
	}
	return nil
}

// convert records a failure, and then returns nil.
func (c *chain) convert(ctx context.Context, object json.RawMessage, to kube.Resource) json.RawMessage {
	request := replay.Conversion(c.object.kind.converted, to.GroupVersion().String(), object)
	ex := c.sender.send(ctx, request, timeouts.MaxWebhookCall)
	report := c.analyzer.Analyze(ex)
	report.Findings = c.withoutServersOwn(report.Findings)
	if report.Verdict != analyze.Converted || findings.HasError(report.Findings) {
		c.record(Failed, ex, report)
		return nil
	}
	return report.ConvertedObjects[0]
}

// withMetadataOf carries over the one part of an object that is the same at every version.
func withMetadataOf(object, other json.RawMessage) json.RawMessage {
	fields := jsondoc.FieldsOf(object)
	if metadata := jsondoc.FieldsOf(other)["metadata"]; fields != nil && metadata != nil {
		fields["metadata"] = metadata
	}
	return fields.Encode()
}
