package launch

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/planner"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/internal/workload"
	"github.com/whdev/whdev/internal/workload/container"
)

// Locate returns the Finder for a resolved request. Client is nil for a sandbox.
func Locate(
	ctx context.Context, client *kube.Client, request planner.Request, project *manifests.Input,
) (workload.Finder, error) {
	namespace := metav1.NamespaceDefault
	if client != nil {
		namespace = client.Namespace
	}
	backends, err := planner.Backends(ctx, client, request)
	finder := workload.Finder{
		Client:     client,
		Input:      workload.Manifests{Input: project, Namespace: namespace},
		Backends:   backends,
		Namespaces: slices.Compact(append(slices.Clone(request.Namespaces), namespace)),
	}
	finder.Intercepted, _ = request.InterceptedWorkload()
	return finder, err
}

// FindContainer returns the one that --workload and --container stand for.
func (f Flags) FindContainer(ctx context.Context, finder workload.Finder) (container.Spec, error) {
	found, err := f.findWorkload(ctx, finder)
	if err != nil {
		return container.Spec{}, fmt.Errorf("--workload: %w", err)
	}
	chosen, err := found.Container(f.Container)
	return container.Spec{Workload: found, Container: chosen}, err
}

func (f Flags) findWorkload(ctx context.Context, finder workload.Finder) (workload.Workload, error) {
	if ref, err := workload.ParseRef(f.Workload); err == nil {
		return finder.Named(ctx, ref)
	}
	return finder.Server(ctx)
}

// PortOf is where a command will listen that has a container's settings and is told no port. It is
// empty if that is not known.
func PortOf(spec container.Spec, command []string) string {
	if port := spec.LocalPort(takesPodArgs(command)); port != 0 {
		return fmt.Sprint(port)
	}
	return ""
}
