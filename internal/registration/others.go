package registration

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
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

// This file finds the installed servers that a run passes calls on to.

// serviceOf reads the Service that a reference names.
func serviceOf(ctx context.Context, client *kube.Client, ref *admissionv1.ServiceReference) (*corev1.Service, error) {
	request := client.Request(http.MethodGet, "/api/v1").Namespace(ref.Namespace).Resource("services").Name(ref.Name)
	return kube.Into[corev1.Service](ctx, request)
}

// upstreamOf goes by a Service's address, as the API server does, so that it works without DNS.
func upstreamOf(to admissionv1.WebhookClientConfig, service *corev1.Service) wire.Upstream {
	upstream := wire.Upstream{URL: "https://" + webhook.Backend(to) + webhook.Path(to), CAPEM: to.CABundle}
	if service == nil {
		return upstream
	}
	port := strconv.Itoa(int(webhook.ServicePort(to.Service)))
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		upstream.Address = net.JoinHostPort(service.Spec.ExternalName, port)
	} else if net.ParseIP(service.Spec.ClusterIP) != nil {
		upstream.Address = net.JoinHostPort(service.Spec.ClusterIP, port)
	}
	return upstream
}

// splitFor gives the objects of other namespaces what the CRD, as it was before the run, would.
func (r *Registration) splitFor(ctx context.Context, c Conversion, original *webhook.CRD, health wire.Health) (wire.Split, error) {
	split := wire.Split{Namespaces: c.Namespaces, Health: health}
	to, ok := webhook.ConversionClientConfig(original)
	if !ok {
		return split, nil
	}
	if to.Service == nil {
		split.ConversionClientConfig = new(upstreamOf(to, nil))
		return split, nil
	}
	name := webhook.QualifiedName(to.Service.Namespace, to.Service.Name)
	service, err := serviceOf(ctx, r.client, to.Service)
	switch {
	case apierrors.IsNotFound(err):
		split.Unavailable = fmt.Sprintf("the Service %s of the installed conversion webhook does not exist", name)
		return split, nil
	case apierrors.IsForbidden(err):
		service = nil // the relay finds it by its DNS name
	case err != nil:
		return split, fmt.Errorf("reading the Service %s: %w", name, err)
	}
	external := service != nil && service.Spec.Type == corev1.ServiceTypeExternalName
	if r.endpoint.Service != nil || external {
		split.ConversionClientConfig = new(upstreamOf(to, service))
		return split, nil
	}
	// An API server on this machine has no more of a route to a Service than whdev has.
	if health == wire.Working || health == wire.Unknown && !r.endpoint.isLoopback() {
		return split, cannotPassOn(c.CRD, fmt.Errorf("the direct route does not lead to the Service %s", name))
	}
	split.Unavailable = fmt.Sprintf("the Service %s of the installed conversion webhook is out of reach", name)
	return split, nil
}

func (e Endpoint) isLoopback() bool {
	address, err := url.Parse(e.URL)
	return err == nil && kube.IsLoopbackHost(address.Hostname())
}

func cannotPassOn(crd string, cause error) error {
	return &StoppedError{fmt.Sprintf("other namespaces' objects of %s could not go on to the installed conversion webhook, so whdev leaves it alone: %v; "+
		"use the relay route, with a --relay-namespace from which that webhook can be reached, or use --sandbox; on a cluster of your own, -A converts them all", crd, cause)}
}

// healthOf has the API server convert one stored object. Without one that the
// user may read, the conversion webhook counts as working unless something speaks against it.
func healthOf(ctx context.Context, client *kube.Client, crd *webhook.CRD) wire.Health {
	converter, ok := webhook.ConversionClientConfig(crd)
	if !ok {
		return wire.Working
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	fails, forbidden := false, false
	for _, version := range crd.Spec.Versions {
		if !version.Served || version.Storage {
			continue
		}
		resource := kube.Resource{GroupVersionResource: schema.GroupVersionResource{Group: crd.Spec.Group, Version: version.Name, Resource: crd.Spec.Names.Plural}}
		list, err := kube.ListMetadata(ctx, client.Request(http.MethodGet, resource.Path("")).Param("limit", "1").MaxRetries(0))
		if err == nil && len(list.Items) > 0 {
			return wire.Working
		}
		fails = fails || apierrors.IsInternalError(err) || ctx.Err() != nil
		forbidden = forbidden || apierrors.IsForbidden(err)
	}
	if fails {
		return wire.Broken
	}
	ready, known := hasReadyEndpoint(ctx, client, converter.Service)
	if ready || forbidden && !known {
		return wire.Working
	}
	return wire.Unknown
}

func hasReadyEndpoint(ctx context.Context, client *kube.Client, service *admissionv1.ServiceReference) (ready, known bool) {
	if service == nil {
		return false, false
	}
	ofService := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name}
	all, err := client.DiscoveryV1().EndpointSlices(service.Namespace).List(ctx, ofService)
	if err != nil {
		return false, false
	}
	isReady := func(endpoint discoveryv1.Endpoint) bool { return ptr.Deref(endpoint.Conditions.Ready, true) }
	hasReady := func(slice discoveryv1.EndpointSlice) bool { return slices.ContainsFunc(slice.Endpoints, isReady) }
	return slices.ContainsFunc(all.Items, hasReady), true
}

// setSplit tells the route how to divide a CRD's conversions, unless it knows.
func (r *Registration) setSplit(ctx context.Context, c Conversion, crd *webhook.CRD) error {
	path := r.endpoint.pathOf(c.Hook())
	current, isSplit := r.splits[path]
	next := maps.Clone(r.splits)
	delete(next, path)
	if c.Namespaces != nil {
		health := current.Health
		if !isSplit && Holder(crd.Annotations) == "" {
			health = healthOf(ctx, r.client, crd)
		}
		split, err := r.splitFor(ctx, c, BeforeRedirect(crd), health)
		if err != nil {
			return err
		}
		next[path] = split
	}
	if reflect.DeepEqual(next, r.splits) {
		return nil
	}
	if err := r.router.Configure(ctx, func(config *wire.Config) { config.Splits = next }); err != nil {
		return cannotPassOn(c.CRD, err)
	}
	r.splits = next
	return nil
}
