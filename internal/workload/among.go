package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/whdev/whdev/internal/base/parallel"
	"github.com/whdev/whdev/internal/kube"
)

// Among finds an installed workload behind some of a cluster's backends. It returns the workload's whole
// name, and for each backend that leads to it the port in its pods.
func Among(ctx context.Context, client *kube.Client, ref Ref, backends []Backend) (Ref, map[Backend]int32, error) {
	var mu sync.Mutex
	var found []Workload
	ports := map[Backend]int32{}
	readErr := parallel.FirstError(backends, func(backend Backend) error {
		reached, err := behind(ctx, client, ref, backend)
		mu.Lock()
		defer mu.Unlock()
		for _, w := range reached {
			found = append(found, w)
			ports[backend] = w.Port()
		}
		return err
	})

	found = Distinct(found)
	slices.SortFunc(found, func(a, b Workload) int { return cmp.Compare(a.Namespace, b.Namespace) })
	isComplete := readErr == nil || apierrors.IsForbidden(readErr) // others' namespaces may be closed to the user
	switch {
	case len(found) > 1:
		return Ref{}, nil, fmt.Errorf("%s serves webhooks in several namespaces; name one of %s", ref, refsOf(found))
	case len(found) == 1 && isComplete:
		return found[0].Ref, ports, nil
	case readErr != nil:
		return Ref{}, nil, readErr
	}
	return Ref{}, nil, fmt.Errorf("%s serves no installed webhook%s", ref, othersAmong(ctx, client, backends))
}

// behind returns the workload that ref names, if a backend leads to it.
func behind(ctx context.Context, client *kube.Client, ref Ref, backend Backend) ([]Workload, error) {
	here := Ref{Kind: ref.Kind, Namespace: backend.Namespace, Name: ref.Name}
	if !ref.includes(here) {
		return nil, nil
	}
	w, err := Get(ctx, client, here)
	if err != nil {
		return nil, unlessNotFound(err)
	}
	service, err := GetService(ctx, client, backend.Namespace, backend.Service)
	if err != nil {
		return nil, unlessNotFound(err)
	}
	return selectedBy(service, backend.Port, []Workload{w}), nil
}

func unlessNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// othersAmong names the workloads that do serve webhooks, for the end of a message.
func othersAmong(ctx context.Context, client *kube.Client, backends []Backend) string {
	others, _ := installedBehind(ctx, client, backends) // it is only a hint
	if len(others) == 0 {
		return ""
	}
	return "; these do: " + refsOf(others)
}
