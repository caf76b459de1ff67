package why

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/internal/webhook/match"
)

// Question is the request around an object. Its zero value is the user's own create.
type Question struct {
	Operation, Subresource string
	Namespace              string
	As                     string
	AsGroups               []string
}

// Validate finds what is wrong with the question in itself.
func (q Question) Validate() error {
	_, err := q.operation()
	return err
}

// operation is the one that was named, or else the usual one for the subresource.
func (q Question) operation() (admissionv1.OperationType, error) {
	operation := admissionv1.OperationType(strings.ToUpper(q.Operation))
	switch operation {
	case admissionv1.Create, admissionv1.Update, admissionv1.Delete, admissionv1.Connect:
		return operation, nil
	}

	switch {
	case operation != "":
		return "", fmt.Errorf("--operation %q: write CREATE, UPDATE, DELETE or CONNECT; a patch is an UPDATE, "+
			"and reads meet no webhook", q.Operation)
	case kube.IsConnect(q.Subresource):
		return admissionv1.Connect, nil
	case q.Subresource == "" || kube.IsPosted(q.Subresource):
		return admissionv1.Create, nil
	}
	return admissionv1.Update, nil
}

func (a *Asker) user(q Question) user.Info {
	if q.As == "" {
		return &a.self
	}
	return match.UserNamed(q.As, q.AsGroups)
}

// request works out what admission would know of the request.
func (a *Asker) request(ctx context.Context, given manifests.Object, q Question) (match.Request, error) {
	parent, resource, err := a.resources(given, q.Subresource)
	if err != nil {
		return match.Request{}, err
	}
	operation, err := q.operation()
	if err != nil {
		return match.Request{}, err
	}
	object := &unstructured.Unstructured{}
	if object.UnmarshalJSON(given.WithTypeMeta()) != nil {
		return match.Request{}, fmt.Errorf("%s is not a Kubernetes object", given)
	}

	r := match.Request{Resource: resource, Operation: operation, Name: given.Name, User: a.user(q)}
	isNamespace := parent.IsNamespace()
	switch {
	case isNamespace:
		r.Namespace = r.Name
		object.SetLabels(withNameLabel(object.GetLabels(), r.Name))
	case parent.Namespaced:
		r.Namespace = cmp.Or(given.Namespace, q.Namespace, a.client.Namespace)
		object.SetNamespace(r.Namespace)
	}
	a.setObjects(ctx, &r, parent, object)

	if isNamespace && r.Object != nil && q.Subresource == "" {
		r.NamespaceLabels = r.Object.GetLabels()
	} else if r.Namespace != "" {
		r.NamespaceLabels, err = a.namespaceLabels(ctx, r.Namespace)
	}
	return r, err
}

// resources returns the resource that holds the object, and the one that is requested, which may be the same.
func (a *Asker) resources(given manifests.Object, subresource string) (parent, requested kube.Resource, err error) {
	parent, ok := a.discovery.ForKind(given.GroupVersionKind())
	if !ok {
		return parent, requested, fmt.Errorf("the cluster serves no kind %q in %q; check both, or install its CRD",
			given.Kind, given.APIVersion)
	}

	requested, ok = a.discovery.Find(func(other kube.Resource) bool {
		return other.GroupVersionResource == parent.GroupVersionResource && other.Subresource == subresource
	})
	if !ok {
		return parent, requested, fmt.Errorf("--subresource %s: %s has none of that name", subresource, parent.Resource)
	}
	return parent, requested, nil
}

// setObjects gives the request the object and the old object that its operation has.
func (a *Asker) setObjects(
	ctx context.Context, r *match.Request, parent kube.Resource, object *unstructured.Unstructured,
) {
	isParent := r.Resource.Kind == parent.Kind
	if !isParent { // a Scale or an Eviction has none of its parent's labels
		object = &unstructured.Unstructured{}
		object.SetGroupVersionKind(r.Resource.Kind)
		object.SetName(r.Name)
		object.SetNamespace(r.Namespace)
	}

	if r.Operation != admissionv1.Delete {
		r.Object = object
	}
	if r.Operation != admissionv1.Update && r.Operation != admissionv1.Delete {
		return
	}

	r.OldObject = object // it stands in where none is stored
	if isParent && r.Name != "" {
		get := a.client.Request(http.MethodGet, parent.Path(r.Namespace)).Suffix(r.Name)
		if stored, err := kube.Into[unstructured.Unstructured](ctx, get); err == nil {
			r.OldObject = stored
		}
	}
}

// withNameLabel adds the label that the API server gives every namespace.
func withNameLabel(labels map[string]string, name string) map[string]string {
	with := map[string]string{corev1.LabelMetadataName: name}
	maps.Copy(with, labels)
	return with
}

func (a *Asker) namespaceLabels(ctx context.Context, name string) (map[string]string, error) {
	namespace, err := a.client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("the namespace %s does not exist, so the request fails before any webhook; "+
			"create it, or name another with -n", name)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the labels of namespace %s: %w", name, err)
	}
	return namespace.Labels, nil
}
