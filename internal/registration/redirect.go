package registration

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"go.uber.org/zap"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/client-go/util/cert"

	"github.com/whdev/whdev/internal/base/parallel"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
)

// GetCRD reads an installed CRD.
func GetCRD(ctx context.Context, client *kube.Client, name string) (*webhook.CRD, error) {
	return kube.Get[webhook.CRD](ctx, client, names.CRDPath(name))
}

// Redirect points the conversion webhooks of the desired CRDs at the run.
func (r *Registration) Redirect(ctx context.Context) error {
	for _, conversion := range r.desired.Conversions {
		r.hooks[r.endpoint.pathOf(conversion.hook())] = conversion.hook()
	}
	r.router.SetHooks(maps.Clone(r.hooks))

	// The route must know what to do with other namespaces' objects before it gets any.
	before := map[string]*webhook.CRD{}
	for _, conversion := range r.desired.Conversions {
		crd, err := GetCRD(ctx, r.client, conversion.CRD)
		if err != nil {
			return fmt.Errorf("reading the CRD %s: %w", conversion.CRD, err)
		}
		if err := r.setSplit(ctx, conversion, crd); err != nil {
			return err
		}
		before[conversion.CRD] = crd
	}
	return parallel.FirstError(r.desired.Conversions, func(conversion Conversion) error {
		err := r.redirect(ctx, conversion, before[conversion.CRD], r.redirectPatch)
		return whileDoing("redirecting the conversion of "+conversion.CRD, err)
	})
}

// patcher returns the operations that redirect a CRD.
type patcher func(Conversion, *undo.CRD) ([]rawclient.Op, error)

func (r *Registration) redirect(ctx context.Context, conversion Conversion, before *webhook.CRD, with patcher) error {
	write, cancel := withWriteGrace(ctx)
	defer cancel()
	patch := func(crd *undo.CRD) ([]rawclient.Op, error) { return with(conversion, crd) }
	if err := rawclient.Edit(write, r.client.API, names.CRDPath(conversion.CRD), patch); err != nil {
		return err
	}
	if err := undo.ReleaseFields(write, r.client.API, conversion.CRD); err != nil {
		return err
	}
	r.log.Info("redirected a conversion", zap.String("crd", conversion.CRD))
	return awaitServed(ctx, r.client, before, without(conversion.Serve, servedVersions(before)))
}

// redirectPatch makes the change and records how to undo it, in one write.
func (r *Registration) redirectPatch(conversion Conversion, crd *undo.CRD) ([]rawclient.Op, error) {
	holder := Holder(crd.Metadata.Annotations)
	if holder == r.plan.Generation {
		return nil, nil
	}
	if holder != "" {
		return nil, &StoppedError{Reason: heldBy(conversion.CRD, holder)}
	}
	return r.redirectOps(conversion, crd, undo.Redirect{}), nil
}

// redirectOps is the patch for a CRD without a redirect in force. Replaced is one that an apply has replaced, or zero.
func (r *Registration) redirectOps(conversion Conversion, crd *undo.CRD, replaced undo.Redirect) []rawclient.Op {
	original := crd.Spec.Conversion
	ops, newlyServed := crd.Serve(conversion.Serve, true)
	record := undo.Redirect{
		Version:     undo.Version,
		Generation:  r.plan.Generation,
		Original:    original,
		Ours:        r.conversionClientConfig(conversion, original),
		Annotations: map[string]string{},
		Served:      newlyServed,
	}
	if original.Webhook != nil { // its other fields stay as they are
		ops = append(ops, rawclient.Set("/spec/conversion/webhook/clientConfig", record.Ours))
	} else {
		ops = append(ops, rawclient.Set("/spec/conversion", undo.Conversion{
			Strategy: string(apiextensionsv1.WebhookConverter),
			Webhook: &undo.ConversionWebhook{
				ClientConfig:             record.Ours,
				ConversionReviewVersions: conversion.ReviewVersions,
			},
		}))
	}
	// A CA injector would overwrite the run's caBundle, so its annotations are set aside.
	for _, key := range webhook.InjectorAnnotations() {
		if value, isSet := crd.Metadata.Annotations[key]; isSet {
			record.Annotations[key] = value
			ops = append(ops, rawclient.Remove(rawclient.AnnotationPath(key)))
		}
	}
	ops = append(ops, record.PrepareForApply(crd)...)
	record.NoteManagers(crd)
	record.Inherit(replaced)
	annotation := string(rawclient.Encode(record))
	// This comes first, since it may make the map that the other annotations go in.
	return slices.Insert(ops, 0, rawclient.Annotate(crd.Metadata.Annotations, names.RedirectAnnotation, annotation))
}

// conversionClientConfig leads to the run. It still trusts the original's CA, since
// an apply may put the original's address back and leave the caBundle alone.
func (r *Registration) conversionClientConfig(conversion Conversion, original undo.Conversion) undo.ClientConfig {
	ours := r.endpoint.clientConfig(r.endpoint.pathOf(conversion.hook()))
	if original.Webhook != nil {
		theirCA := original.Webhook.ClientConfig.CABundle
		if _, err := cert.ParseCertsPEM(theirCA); err == nil {
			ours.CABundle = slices.Concat(ours.CABundle, theirCA)
		}
	}
	return undo.ClientConfig{URL: ours.URL, Service: (*undo.Service)(ours.Service), CABundle: ours.CABundle}
}

// Holder is the generation that has redirected the CRD with these annotations, if one has.
func Holder(annotations map[string]string) string {
	stored, isRedirected := annotations[names.RedirectAnnotation]
	if !isRedirected {
		return ""
	}
	redirect, err := undo.ParseRedirect(stored)
	if err != nil {
		return "unknown"
	}
	return redirect.Generation
}

func heldBy(crd, generation string) string {
	return fmt.Sprintf("run %s holds the conversion of %s, and one run can at a time; whdev status tells whose it is",
		names.RunID(generation), crd)
}

// BeforeRedirect returns a CRD as it is without the run that has redirected it.
func BeforeRedirect(crd *webhook.CRD) *webhook.CRD {
	redirect, err := undo.ParseRedirect(crd.Annotations[names.RedirectAnnotation])
	if err != nil {
		return crd
	}
	before := crd.DeepCopy()
	delete(before.Annotations, names.RedirectAnnotation)
	before.Spec.Conversion = nil
	_ = json.Unmarshal(rawclient.Encode(redirect.Original), &before.Spec.Conversion) // the two types have the same JSON
	for i, version := range before.Spec.Versions {
		before.Spec.Versions[i].Served = version.Served && !slices.Contains(redirect.Served, version.Name)
	}
	return before
}
