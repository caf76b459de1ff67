package registration

import (
	"context"
	"fmt"
	"maps"
	"net"
	"reflect"
	"strconv"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/tunnel/wire"
)

// An upstream is an installed webhook's server that the relay passes calls on to: all calls
// of a tap, and the conversions of other namespaces' objects.

// serviceOf reads the Service that a reference names.
func serviceOf(ctx context.Context, client *kube.Client, ref *admissionv1.ServiceReference) (*corev1.Service, error) {
	return client.Service(ctx, ref.Namespace, ref.Name)
}

// upstreamOf goes by a Service's address, as the API server does, so that it works without DNS.
func upstreamOf(to admissionv1.WebhookClientConfig, service *corev1.Service) wire.Upstream {
	upstream := wire.Upstream{URL: "https://" + webhook.Backend(to) + webhook.Path(to), CAPEM: to.CABundle}
	if service == nil {
		return upstream
	}
	port := strconv.Itoa(int(webhook.ServicePort(to.Service)))
	switch {
	case service.Spec.Type == corev1.ServiceTypeExternalName:
		upstream.Address = net.JoinHostPort(service.Spec.ExternalName, port)
	case net.ParseIP(service.Spec.ClusterIP) != nil: // a headless Service has none
		upstream.Address = net.JoinHostPort(service.Spec.ClusterIP, port)
		const proxy = "/api/v1/namespaces/%s/services/https:%s:%s/proxy"
		upstream.ProxyPath = fmt.Sprintf(proxy, service.Namespace, service.Name, port)
	}
	return upstream
}

// setUpstreams has the relay send a tapped configuration's calls to its own servers.
func (r *Registration) setUpstreams(ctx context.Context, tapped *webhook.Configuration) error {
	next, err := r.upstreamsWith(ctx, tapped)
	if err != nil {
		return fmt.Errorf("%w; try `whdev doctor %s`", err, tapped.Name)
	}
	if err := r.sendUpstreams(ctx, next); err != nil {
		return stopf("cannot tap %s: %v; try `whdev doctor %s`", tapped, err, tapped.Name)
	}
	return nil
}

// upstreamsWith returns the run's upstreams, with those of a tapped configuration as they are now.
func (r *Registration) upstreamsWith(
	ctx context.Context, tapped *webhook.Configuration,
) (map[string]wire.Upstream, error) {
	next := map[string]wire.Upstream{}
	maps.Copy(next, r.upstreams)
	for _, entry := range tapped.Webhooks {
		path := r.endpoint.pathOfWebhook(tapped, &entry)
		var service *corev1.Service
		if ref := entry.ClientConfig.Service; ref != nil {
			var err error
			service, err = serviceOf(ctx, r.client, ref)
			_, isTapped := next[path]
			if isTapped && apierrors.IsNotFound(err) { // an outage like any other, as during a new install
				continue
			}
			if err != nil {
				return nil, fmt.Errorf("finding the Service of %s: %w", entry.Name, err)
			}
		}
		next[path] = upstreamOf(entry.ClientConfig, service)
	}
	return next, nil
}

func (r *Registration) sendUpstreams(ctx context.Context, next map[string]wire.Upstream) error {
	if reflect.DeepEqual(next, r.upstreams) {
		return nil
	}
	if err := r.router.Configure(ctx, func(config *wire.Config) { config.Upstreams = next }); err != nil {
		return err
	}
	r.upstreams = next
	return nil
}

// TryOptionalTaps has the relay try each webhook that the run can do without, and returns
// those that it does not get to. It comes before Register, and changes nothing in the cluster.
func (r *Registration) TryOptionalTaps(ctx context.Context) (unreached []LeftOut) {
	for _, intercept := range r.desired.Intercepts {
		for _, name := range intercept.Optional {
			one := Intercept{Only: []string{name}}.takenOf(intercept.Taken())
			next, err := r.upstreamsWith(ctx, &one)
			if err == nil {
				err = r.sendUpstreams(ctx, next)
			}
			if err != nil {
				unreached = append(unreached, LeftOut{Configuration: one.Ref(), Webhook: name, Reason: err.Error()})
			}
		}
	}
	return unreached
}

// KeepIntercepts narrows the desired intercepts to a part of them. It comes before Register.
func (r *Registration) KeepIntercepts(kept []Intercept) { r.desired.Intercepts = kept }
