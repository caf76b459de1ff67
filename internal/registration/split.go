package registration

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/tunnel/wire"
)

// A CRD has one conversion webhook for all namespaces. A split tells the relay which objects of a
// ConversionReview go to the laptop, and how the others get what they would have got without whdev.

// healthTimeout is how long the installed conversion webhook gets to show that it works.
const healthTimeout = 3 * time.Second

// setSplit tells the route how to divide a CRD's conversions, unless it knows.
func (r *Registration) setSplit(ctx context.Context, conversion Conversion, crd *webhook.CRD) error {
	path := r.endpoint.pathOf(conversion.hook())
	current, isSplit := r.splits[path]
	next := maps.Clone(r.splits)
	delete(next, path)
	if conversion.Namespaces != nil {
		health := current.Health
		// Once a run has redirected the CRD, a conversion no longer tells of the installed webhook.
		if !isSplit && Holder(crd.Annotations) == "" {
			health = healthOf(ctx, r.client, crd)
		}
		split, err := r.splitFor(ctx, conversion, BeforeRedirect(crd), health)
		if err != nil {
			return err
		}
		next[path] = split
	}
	if reflect.DeepEqual(next, r.splits) {
		return nil
	}
	if err := r.router.Configure(ctx, func(config *wire.Config) { config.Splits = next }); err != nil {
		return cannotPassOn(conversion.CRD, err)
	}
	r.splits = next
	return nil
}

// splitFor gives the objects of other namespaces what the CRD, as it was before the run, would.
func (r *Registration) splitFor(
	ctx context.Context,
	conversion Conversion,
	original *webhook.CRD,
	health wire.Health,
) (wire.Split, error) {
	split := wire.Split{Namespaces: conversion.Namespaces, Health: health}
	installed, hasWebhook := webhook.ConversionClientConfig(original)
	if !hasWebhook {
		return split, nil
	}
	if installed.Service == nil {
		split.Installed = new(upstreamOf(installed, nil))
		return split, nil
	}

	name := webhook.QualifiedName(installed.Service.Namespace, installed.Service.Name)
	service, err := serviceOf(ctx, r.client, installed.Service)
	switch {
	case apierrors.IsNotFound(err):
		split.Unavailable = fmt.Sprintf("the Service %s of the installed conversion webhook does not exist", name)
		return split, nil
	case apierrors.IsForbidden(err):
		service = nil // the relay finds it by its DNS name
	case err != nil:
		return split, fmt.Errorf("reading the Service %s: %w", name, err)
	}

	hasRelay := r.endpoint.Service != nil
	isExternalName := service != nil && service.Spec.Type == corev1.ServiceTypeExternalName
	if hasRelay || isExternalName {
		split.Installed = new(upstreamOf(installed, service))
		return split, nil
	}
	// On the direct route whdev cannot reach a Service. An API server on this machine probably cannot either.
	mayWork := health == wire.Unknown && !r.endpoint.isLoopback()
	if health == wire.Working || mayWork {
		return split, cannotPassOn(conversion.CRD, fmt.Errorf("the direct route does not lead to the Service %s", name))
	}
	split.Unavailable = fmt.Sprintf("the Service %s of the installed conversion webhook is out of reach", name)
	return split, nil
}

func cannotPassOn(crd string, cause error) error {
	return stopf("other namespaces' objects of %s could not go on to the installed conversion webhook, "+
		"so whdev leaves it alone: %v; "+
		"use the relay route, with a --relay-namespace from which that webhook can be reached, or use --sandbox; "+
		"on a cluster of your own, -A converts them all", crd, cause)
}

// healthOf has the API server convert one stored object. Without one that the user
// may read, the conversion webhook counts as working unless something speaks against it.
func healthOf(ctx context.Context, client *kube.Client, crd *webhook.CRD) wire.Health {
	installed, hasWebhook := webhook.ConversionClientConfig(crd)
	if !hasWebhook {
		return wire.Working
	}
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()

	var failed, forbidden bool
	for _, version := range crd.Spec.Versions {
		if !version.Served || version.Storage {
			continue
		}
		converted, err := listOne(ctx, client, crd, version.Name)
		if converted {
			return wire.Working
		}
		failed = failed || apierrors.IsInternalError(err) || ctx.Err() != nil
		forbidden = forbidden || apierrors.IsForbidden(err)
	}
	if failed {
		return wire.Broken
	}
	ready, known := hasReadyEndpoint(ctx, client, installed.Service)
	cannotCheck := forbidden && !known
	if ready || cannotCheck {
		return wire.Working
	}
	return wire.Unknown
}

// listOne reports whether the API server returns an object of the CRD at a version.
func listOne(ctx context.Context, client *kube.Client, crd *webhook.CRD, version string) (bool, error) {
	groupVersion := schema.GroupVersion{Group: crd.Spec.Group, Version: version}
	resource := kube.Resource{GroupVersionResource: groupVersion.WithResource(crd.Spec.Names.Plural)}
	request := client.Request(http.MethodGet, resource.Path(metav1.NamespaceAll)).Param("limit", "1").MaxRetries(0)
	list, err := kube.ListMetadata(ctx, request)
	return err == nil && len(list.Items) > 0, err
}

func hasReadyEndpoint(ctx context.Context, client *kube.Client, ref *admissionv1.ServiceReference) (ready, known bool) {
	if ref == nil {
		return false, false
	}
	ofService := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + ref.Name}
	all, err := client.DiscoveryV1().EndpointSlices(ref.Namespace).List(ctx, ofService)
	if err != nil {
		return false, false
	}
	isReady := func(endpoint discoveryv1.Endpoint) bool { return ptr.Deref(endpoint.Conditions.Ready, true) }
	hasReady := func(slice discoveryv1.EndpointSlice) bool { return slices.ContainsFunc(slice.Endpoints, isReady) }
	return slices.ContainsFunc(all.Items, hasReady), true
}
