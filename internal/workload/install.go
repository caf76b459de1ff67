package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/whdev/whdev/internal/base/parallel"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

const namespaceKind = "Namespace"

// Installer keeps a sandbox supplied with what the input's pods need: namespaces,
// ServiceAccounts, RBAC, ConfigMaps and Secrets. It is for one goroutine at a time.
type Installer struct {
	applied map[address]string
}

// address is where an object is in the API.
type address struct{ apiVersion, kind, namespace, name string }

// addressOf is false for an object that is not to be installed.
func addressOf(object manifests.Object, namespace string) (address, bool) {
	core := corev1.SchemeGroupVersion.String()
	rbac := rbacv1.SchemeGroupVersion.String()
	at := address{apiVersion: object.APIVersion, kind: object.Kind, name: object.Name}
	switch object.Kind {
	case namespaceKind:
		return at, at.apiVersion == core
	case "ClusterRole", "ClusterRoleBinding":
		return at, at.apiVersion == rbac
	case "ServiceAccount", ConfigMap, Secret:
		at.namespace = cmp.Or(object.Namespace, namespace)
		return at, at.apiVersion == core
	case "Role", "RoleBinding":
		at.namespace = cmp.Or(object.Namespace, namespace)
		return at, at.apiVersion == rbac
	}
	return at, false
}

func (a address) request(client *kube.Client, method string) *rest.Request {
	root := "/api/"
	if strings.Contains(a.apiVersion, "/") {
		root = "/apis/"
	}
	return client.Request(method, root+a.apiVersion).
		NamespaceIfScoped(a.namespace, a.namespace != "").
		Resource(strings.ToLower(a.kind) + "s").
		Name(a.name)
}

// bare is the object with nothing but its name.
func (a address) bare() string {
	return fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"metadata":{"name":%q}}`, a.apiVersion, a.kind, a.name)
}

// wantedFor returns the input's objects, and those that a cluster would have had for the workload.
func wantedFor(input *manifests.Input, w Workload) map[address]string {
	core := corev1.SchemeGroupVersion.String()
	defaultAccount := address{apiVersion: core, kind: "ServiceAccount", namespace: w.Namespace, name: "default"}
	wanted := map[address]string{defaultAccount: defaultAccount.bare()}
	for _, object := range input.Objects {
		if at, isWanted := addressOf(object, w.Namespace); isWanted {
			wanted[at] = string(object.WithTypeMeta())
		}
	}
	for _, at := range slices.Collect(maps.Keys(wanted)) {
		namespace := address{apiVersion: core, kind: namespaceKind, name: at.namespace}
		if at.namespace != "" && wanted[namespace] == "" {
			wanted[namespace] = namespace.bare()
		}
	}
	return wanted
}

// Apply writes what has changed since the last time, and deletes what has left the input, but for
// namespaces. It goes on after an error, and returns how many objects it has changed.
func (i *Installer) Apply(ctx context.Context, client *kube.Client, input *manifests.Input, w Workload) (int, error) {
	wanted := wantedFor(input, w)
	var namespaces, others, gone []address
	for at, object := range wanted {
		switch {
		case i.applied[at] == object:
		case at.kind == namespaceKind:
			namespaces = append(namespaces, at)
		default:
			others = append(others, at)
		}
	}
	for at := range i.applied {
		if wanted[at] == "" && at.kind != namespaceKind {
			gone = append(gone, at)
		}
	}
	i.applied = wanted

	put := func(at address) error {
		if err := at.put(ctx, client, wanted[at]); err != nil {
			return fmt.Errorf("installing the %s %s: %w", at.kind, at.name, err)
		}
		return nil
	}
	namespacesErr := parallel.Each(namespaces, put)
	othersErr := parallel.Each(others, put)
	goneErr := parallel.Each(gone, func(at address) error { return at.remove(ctx, client) })
	return len(namespaces) + len(others) + len(gone), errors.Join(namespacesErr, othersErr, goneErr)
}

// put replaces a binding that cannot be changed in place, as one with another roleRef.
func (a address) put(ctx context.Context, client *kube.Client, object string) error {
	err := a.apply(ctx, client, object)
	needsReplacing := apierrors.IsInvalid(err) && strings.HasSuffix(a.kind, "Binding")
	if !needsReplacing {
		return err
	}
	removeErr := a.remove(ctx, client)
	if removeErr != nil {
		return err // which says what is wrong with the binding
	}
	return a.apply(ctx, client, object)
}

func (a address) apply(ctx context.Context, client *kube.Client, object string) error {
	request := a.request(client, http.MethodPatch).
		SetHeader("Content-Type", string(types.ApplyPatchType)).
		Param("fieldManager", names.FieldManager).
		Param("force", "true").
		Body([]byte(object))
	_, err := kube.Into[metav1.PartialObjectMetadata](ctx, request)
	if err != nil && a.kind == Secret { // the API server's message may quote a value
		return fmt.Errorf("the API server refuses it (%s)", cmp.Or(apierrors.ReasonForError(err), "no reason"))
	}
	return err
}

func (a address) remove(ctx context.Context, client *kube.Client) error {
	_, err := kube.Into[metav1.PartialObjectMetadata](ctx, a.request(client, http.MethodDelete))
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting the %s %s: %w", a.kind, a.name, err)
	}
	return nil
}
