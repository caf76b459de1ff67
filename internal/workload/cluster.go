package workload

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"github.com/whdev/whdev/internal/base/parallel"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
)

// This file reads workloads from a cluster.

// Backend is the port of a Service that a webhook is called at.
type Backend struct {
	Namespace, Service string
	Port               int32
}

// BackendOf is false for a webhook that has a url.
func BackendOf(clientConfig admissionv1.WebhookClientConfig) (Backend, bool) {
	service := clientConfig.Service
	if service == nil {
		return Backend{}, false
	}
	return Backend{Namespace: service.Namespace, Service: service.Name, Port: webhook.ServicePort(service)}, true
}

func collection(client *kube.Client, kind Kind, namespace string) *rest.Request {
	return client.Request(http.MethodGet, "/apis/apps/v1").
		NamespaceIfScoped(namespace, namespace != metav1.NamespaceAll).
		Resource(kind.resource())
}

// Get reads an installed workload.
func Get(ctx context.Context, client *kube.Client, ref Ref) (Workload, error) {
	found, err := kube.Into[object](ctx, collection(client, ref.Kind, ref.Namespace).Name(ref.Name))
	if err != nil {
		return Workload{}, fmt.Errorf("reading %s: %w", ref.Describe(), err)
	}
	return found.installedAs(ref.Kind), nil
}

func list(ctx context.Context, kind Kind, request *rest.Request) (all []Workload, _ error) {
	found, err := kube.Into[struct{ Items []object }](ctx, request)
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", kind.resource(), err)
	}
	for _, item := range found.Items {
		all = append(all, item.installedAs(kind))
	}
	return all, nil
}

// GetService reads a Service, and names it in an error.
func GetService(ctx context.Context, client *kube.Client, namespace, name string) (*corev1.Service, error) {
	service, err := client.Service(ctx, namespace, name)
	if err != nil {
		return nil, fmt.Errorf("reading the Service %s/%s: %w", namespace, name, err)
	}
	return service, nil
}

// serving returns the installed workloads behind a backend. There are none if its Service is missing.
func serving(ctx context.Context, client *kube.Client, backend Backend) ([]Workload, error) {
	service, err := GetService(ctx, client, backend.Namespace, backend.Service)
	if err != nil {
		return nil, unlessNotFound(err)
	}

	byKind := make([][]Workload, len(kinds()))
	var reads errgroup.Group
	for i, kind := range kinds() {
		reads.Go(func() (err error) {
			byKind[i], err = list(ctx, kind, collection(client, kind, service.Namespace))
			return err
		})
	}
	err = reads.Wait()
	if selected := selectedBy(service, backend.Port, slices.Concat(byKind...)); len(selected) > 0 {
		return selected, nil // the kinds that could not be listed do not matter then
	}
	return nil, err
}

// installedBehind returns the installed workloads behind some backends. An error comes with what could be read.
func installedBehind(ctx context.Context, client *kube.Client, backends []Backend) ([]Workload, error) {
	found := make([][]Workload, len(backends))
	err := parallel.FirstError(backends, func(backend Backend) (err error) {
		found[slices.Index(backends, backend)], err = serving(ctx, client, backend)
		return err
	})
	return Distinct(slices.Concat(found...)), err
}

func selectedBy(service *corev1.Service, port int32, workloads []Workload) (selected []Workload) {
	for _, w := range workloads {
		if w.isSelectedBy(service) {
			selected = append(selected, w.behind(service, port))
		}
	}
	return selected
}

// IsRunning reports whether one of the workload's pods may be at work. One that is not ready still
// reconciles, and one that waits for its image does not.
func (w Workload) IsRunning(ctx context.Context, client *kube.Client) bool {
	if w.HasReadyPods || !w.HasPods {
		return w.HasReadyPods
	}
	pods, err := runningPods(ctx, client, w.Namespace, w.Template.Labels)
	return len(pods) > 0 || apierrors.IsForbidden(err)
}

func runningPods(ctx context.Context, client *kube.Client, namespace string, with labels.Set) ([]corev1.Pod, error) {
	request := client.Request(http.MethodGet, "/api/v1").Namespace(namespace).Resource("pods").
		Param("labelSelector", with.String()).
		Param("fieldSelector", "status.phase=Running")
	pods, err := kube.Into[corev1.PodList](ctx, request)
	if err != nil {
		return nil, fmt.Errorf("listing the pods in %s: %w", namespace, err)
	}
	return pods.Items, nil
}

// ReadyPod returns a pod that has all the labels and takes connections, or nil if there is none.
func ReadyPod(ctx context.Context, client *kube.Client, namespace string, with labels.Set) (*corev1.Pod, error) {
	pods, err := runningPods(ctx, client, namespace, with)
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil && IsReady(pod) {
			return &pod, nil
		}
	}
	return nil, err
}

// IsReady goes by the pod's condition of that name.
func IsReady(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
