package planner

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/workload"
)

// This file goes between webhooks and the workloads that serve them.

// served is what one installed workload serves.
type served struct {
	workload workload.Ref
	// ports has the port in the pod for each backend that leads there.
	ports map[workload.Backend]int32
	crds  []string
}

func (s served) has(clientConfig admissionv1.WebhookClientConfig) bool {
	backend, _ := workload.BackendOf(clientConfig)
	_, leadsThere := s.ports[backend]
	return leadsThere
}

// isOneServer is true however many Services lead to the workload's one port.
func (s served) isOneServer() bool {
	return sets.New(slices.Collect(maps.Values(s.ports))...).Len() == 1
}

// partOf is the configuration as far as the workload serves it, if at all.
func (s served) partOf(c webhook.Configuration) []registration.Intercept {
	var own []string
	for _, w := range c.Webhooks {
		if s.has(w.ClientConfig) {
			own = append(own, w.Name)
		}
	}
	switch len(own) {
	case 0:
		return nil
	case len(c.Webhooks):
		return []registration.Intercept{{Original: c}}
	}
	return []registration.Intercept{{Original: c, Only: own}}
}

// Resolve looks up what the workloads serve that the targets name. It does nothing
// for a request that names none, or that has been through it.
func Resolve(ctx context.Context, client *kube.Client, request Request) (Request, error) {
	targets := slices.DeleteFunc(slices.Concat(request.Intercept, request.Watched()), func(target string) bool {
		return !workload.IsRef(target)
	})
	if len(targets) == 0 || request.served != nil {
		return request, nil
	}
	all, err := listCallers(ctx, client, slices.ContainsFunc(request.Intercept, workload.IsRef))
	if err != nil {
		return request, fmt.Errorf("looking for what %s serves: %w", words.List(targets), err)
	}
	resolved := map[string]served{}
	for _, target := range targets {
		resolved[target], err = all.servedBy(ctx, client, target)
		if err != nil {
			return request, err
		}
	}
	request.served = resolved
	return request, nil
}

// callers are the clientConfigs of a cluster.
type callers struct {
	configurations []webhook.Configuration
	// conversions are by the name of their CRD.
	conversions map[string]admissionv1.WebhookClientConfig
}

func listCallers(ctx context.Context, client *kube.Client, withConversions bool) (all callers, _ error) {
	var reads errgroup.Group
	reads.Go(func() error {
		configurations, err := inventory.Configurations(ctx, client)
		all.configurations = inventory.Inventory{Configurations: configurations}.Installed()
		return err
	})
	if withConversions {
		reads.Go(func() (err error) {
			all.conversions, err = listConversions(ctx, client)
			return err
		})
	}
	err := reads.Wait()
	return all, err
}

// listConversions decodes no schemas, which are nearly all of a list of CRDs.
func listConversions(ctx context.Context, client *kube.Client) (map[string]admissionv1.WebhookClientConfig, error) {
	type brief struct {
		metav1.ObjectMeta `json:"metadata"`
		Spec              struct {
			Conversion *apiextensionsv1.CustomResourceConversion
		}
	}
	list, err := kube.Get[struct{ Items []brief }](ctx, client, names.CRDsPath)
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("%w; without that, name its configurations and crd/NAME one by one", err)
	}
	if err != nil {
		return nil, err
	}
	conversions := map[string]admissionv1.WebhookClientConfig{}
	for _, item := range list.Items {
		crd := &webhook.CRD{ObjectMeta: item.ObjectMeta}
		crd.Spec.Conversion = item.Spec.Conversion
		if clientConfig, hasWebhook := webhook.ConversionClientConfig(registration.BeforeRedirect(crd)); hasWebhook {
			conversions[crd.Name] = clientConfig
		}
	}
	return conversions, nil
}

func (c callers) backends() []workload.Backend {
	return backendsOf(slices.Concat(clientConfigsOf(c.configurations), slices.Collect(maps.Values(c.conversions))))
}

func clientConfigsOf(configurations []webhook.Configuration) (all []admissionv1.WebhookClientConfig) {
	for _, c := range configurations {
		for _, w := range c.Webhooks {
			all = append(all, w.ClientConfig)
		}
	}
	return all
}

func backendsOf(clientConfigs []admissionv1.WebhookClientConfig) (backends []workload.Backend) {
	for _, clientConfig := range clientConfigs {
		if backend, hasService := workload.BackendOf(clientConfig); hasService && !slices.Contains(backends, backend) {
			backends = append(backends, backend)
		}
	}
	return backends
}

// servedBy finds a workload in the namespaces that webhooks are called in.
func (c callers) servedBy(ctx context.Context, client *kube.Client, target string) (served, error) {
	ref, err := workload.ParseRef(target)
	if err != nil {
		return served{}, err
	}
	server, ports, err := workload.Among(ctx, client, ref, c.backends())
	if err != nil {
		return served{}, err
	}
	found := served{workload: server, ports: ports}
	for _, crd := range slices.Sorted(maps.Keys(c.conversions)) {
		if found.has(c.conversions[crd]) {
			found.crds = append(found.crds, crd)
		}
	}
	return found, nil
}

// InterceptedWorkload is the one that --intercept and --shadow name, if they name just one.
func (r Request) InterceptedWorkload() (workload.Ref, bool) {
	var refs []workload.Ref
	for _, target := range r.Local() {
		if served, isWorkload := r.served[target]; isWorkload {
			refs = append(refs, served.workload)
		}
	}
	if len(refs) != 1 {
		return workload.Ref{}, false
	}
	return refs[0], true
}

// Backends are where the calls that a resolved request takes would go without whdev.
func Backends(ctx context.Context, client *kube.Client, request Request) ([]workload.Backend, error) {
	var clientConfigs []admissionv1.WebhookClientConfig
	if len(request.interceptedConfigurations())+len(request.Shadow) > 0 {
		all, err := listCallers(ctx, client, false)
		if err != nil {
			return nil, err
		}
		intercepted, tapped, err := request.findTaken(all.configurations)
		if err != nil {
			return nil, err
		}
		clientConfigs = clientConfigsOf(takenOf(narrow(slices.Concat(intercepted, shadowsOf(tapped)), request.Only)))
	}

	converted := slices.Clone(request.selection.Converted)
	for _, name := range request.interceptedCRDs() {
		if crd, err := registration.GetCRD(ctx, client, name); err == nil { // Decide reports a missing one
			converted = append(converted, *registration.BeforeRedirect(crd))
		}
	}
	clientConfigs = append(clientConfigs, clientConfigsOf(request.selection.Configurations)...)
	for _, crd := range converted {
		clientConfig, _ := webhook.ConversionClientConfig(&crd)
		clientConfigs = append(clientConfigs, clientConfig)
	}
	return backendsOf(clientConfigs), nil
}
