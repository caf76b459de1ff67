package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
)

// Finder looks for the workload of a run's webhooks: in the cluster, and else in the input.
type Finder struct {
	// Client is nil for a sandbox, where nothing is installed.
	Client *kube.Client
	Input  Manifests
	// Backends are where the run's webhooks would be called without whdev.
	Backends []Backend
	// Intercepted is the workload that --intercept names, if any.
	Intercepted Ref
	// Namespaces are the user's own, in which a name is looked for too.
	Namespaces []string
}

// Servers returns the workloads behind the backends. Where no Service tells, it takes the input's only
// workload. An error says what could not be read, and comes with what could.
func (f Finder) Servers(ctx context.Context) ([]Workload, error) {
	var installed []Workload
	var err error
	if f.Client != nil {
		installed, err = installedBehind(ctx, f.Client, f.Backends)
	}
	if len(installed) > 0 {
		return installed, err
	}

	input := f.Input.withNamespaceOf(f.Backends)
	given := input.serving(f.Backends)
	if all := input.workloads(); len(given) == 0 && len(all) == 1 {
		given = all
	}
	for i := range given {
		given[i] = f.preferInstalled(ctx, given[i])
	}
	return given, err
}

// preferInstalled returns the cluster's version of one of the input's workloads, if it can be read.
func (f Finder) preferInstalled(ctx context.Context, given Workload) Workload {
	if f.Client == nil {
		return given
	}
	installed, err := Get(ctx, f.Client, given.Ref)
	if err != nil {
		return given
	}
	return installed.reachedAs(given)
}

// reachedAs is the workload with the Service and port of another version of it.
func (w Workload) reachedAs(other Workload) Workload {
	w.Service = other.Service
	w.TargetPort = other.TargetPort
	return w
}

// Server returns the one workload behind the backends.
func (f Finder) Server(ctx context.Context) (Workload, error) {
	if f.Intercepted.Name != "" {
		return f.Named(ctx, f.Intercepted)
	}
	found, err := f.Servers(ctx)
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return Workload{}, fmt.Errorf("several workloads serve these webhooks; name one of %s", refsOf(found))
	case err != nil:
		return Workload{}, fmt.Errorf("%w; pass the manifests that have the workload with -f", err)
	}
	if all := f.Input.workloads(); len(all) > 0 {
		return Workload{}, fmt.Errorf("no Service leads from these webhooks to a workload; name one of %s", refsOf(all))
	}
	return Workload{}, errors.New("neither the cluster nor the input has a workload behind these webhooks; " +
		"pass its manifests with -f, or name an installed one as deploy/NAME")
}

func refsOf(workloads []Workload) string {
	var refs []string
	for _, w := range workloads {
		refs = append(refs, w.String())
	}
	return words.List(refs)
}

// Named returns the workload that the user has named. One that serves the webhooks comes before
// another of the same name.
func (f Finder) Named(ctx context.Context, ref Ref) (Workload, error) {
	isOther := func(w Workload) bool { return !ref.includes(w.Ref) }
	servers, _ := f.Servers(ctx) // it may be none of them
	found := slices.DeleteFunc(servers, isOther)

	given := f.Input.withNamespaceOf(f.Backends).workloads()
	if len(found) == 0 {
		for _, w := range slices.DeleteFunc(slices.Clone(given), isOther) {
			found = append(found, f.preferInstalled(ctx, w))
		}
	}
	var err error
	if len(found) == 0 && f.Client != nil {
		found, err = f.installedNamed(ctx, ref)
	}

	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return Workload{}, fmt.Errorf("%s is in several namespaces; name one of %s", ref, refsOf(found))
	case err != nil:
		return Workload{}, err
	case len(given) > 0:
		return Workload{}, fmt.Errorf("neither the cluster nor the input has %s; the input has %s", ref, refsOf(given))
	}
	return Workload{}, fmt.Errorf("neither the cluster nor the input has %s; see kubectl get %s -A",
		ref, ref.Kind.resource())
}

// installedNamed looks in the likely namespaces first, since a user may not be allowed to list all.
func (f Finder) installedNamed(ctx context.Context, ref Ref) ([]Workload, error) {
	if ref.Namespace != "" {
		found, err := Get(ctx, f.Client, ref)
		if err != nil {
			return nil, unlessNotFound(err)
		}
		return []Workload{found}, nil
	}

	for _, namespace := range f.Namespaces {
		found, err := Get(ctx, f.Client, Ref{Kind: ref.Kind, Namespace: namespace, Name: ref.Name})
		if err == nil {
			return []Workload{found}, nil
		}
	}
	everywhere := collection(f.Client, ref.Kind, metav1.NamespaceAll).Param("fieldSelector", "metadata.name="+ref.Name)
	found, err := list(ctx, ref.Kind, everywhere)
	if err != nil {
		return nil, fmt.Errorf("%w; name its namespace too, as in %s/NAMESPACE/%s", err, ref.Kind.shortName(), ref.Name)
	}
	return found, nil
}

// Again returns the latest version of a workload, from where it was found before.
func (f Finder) Again(ctx context.Context, before Workload) (Workload, error) {
	if before.Installed {
		installed, err := Get(ctx, f.Client, before.Ref)
		return installed.reachedAs(before), err
	}
	input := f.Input
	input.Namespace = before.Namespace
	for _, given := range input.workloads() {
		if given.Ref == before.Ref {
			return given.reachedAs(before), nil
		}
	}
	return Workload{}, fmt.Errorf("the input no longer has %s", before.Describe())
}
