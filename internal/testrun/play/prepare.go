package play

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/webhook"
)

// This file gives a step what a cluster would have had for it. No admission webhook sees that.

const (
	// A new permission is looked for every permitPoll, until permitLimit.
	permitPoll  = 2 * time.Millisecond
	permitLimit = 10 * time.Second

	rbacPath = "/apis/rbac.authorization.k8s.io/v1/"
)

func asSetup(sent *rest.Request) *rest.Request {
	return as(sent, names.SetupUser, user.SystemPrivilegedGroup)
}

// ensure creates an object unless it is there.
func ensure[T any](ctx context.Context, client *kube.Client, collection string, object *T) error {
	_, err := kube.Send(ctx, asSetup(client.Request(http.MethodPost, collection)), object)
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("preparing the sandbox: %w", err)
	}
	return nil
}

func (c *progress) prepare(ctx context.Context, r request) error {
	if r.operation == admissionv1.Create && r.Subresource == "" {
		if err := c.prepareNamespace(ctx, r); err != nil {
			return err
		}
	}
	if r.user() == DefaultUser || r.Setup {
		return nil
	}
	return c.permit(ctx, r)
}

// prepareNamespace also makes a pod's ServiceAccount.
func (c *progress) prepareNamespace(ctx context.Context, r request) error {
	if r.namespace != "" && r.namespace != metav1.NamespaceDefault {
		namespace := corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.namespace}}
		if err := ensure(ctx, c.client, "/api/v1/namespaces", &namespace); err != nil {
			return err
		}
	}
	if r.resource.GroupResource() != corev1.Resource("pods") {
		return nil
	}
	const defaultAccount = "default"
	spec := r.Object["spec"]
	name := cmp.Or(jsondoc.Get[string](spec, "serviceAccountName"), jsondoc.Get[string](spec, "serviceAccount"))
	account := corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: cmp.Or(name, defaultAccount)}}
	if r.namespace == metav1.NamespaceDefault && account.Name == defaultAccount {
		return nil
	}
	return ensure(ctx, c.client, path.Join("/api/v1/namespaces", r.namespace, "serviceaccounts"), &account)
}

func (p *Player) permitDefaultUser(ctx context.Context) error {
	everything := authorizationv1.ResourceAttributes{Verb: rbacv1.VerbAll, Resource: rbacv1.ResourceAll}
	return p.bind(ctx, DefaultUser, "cluster-admin", DefaultUser, everything)
}

// permit lets the step's user make that kind of request and no other, since a webhook may ask what they may do.
func (c *progress) permit(ctx context.Context, r request) error {
	verbs := map[admissionv1.Operation]string{
		admissionv1.Create:  "create",
		admissionv1.Update:  "patch",
		admissionv1.Delete:  "delete",
		admissionv1.Connect: "create",
	}
	needed := authorizationv1.ResourceAttributes{
		Verb:        verbs[r.operation],
		Group:       r.resource.Group,
		Resource:    r.resource.Resource,
		Subresource: r.Subresource,
	}
	role := rbacv1.ClusterRole{Rules: []rbacv1.PolicyRule{{
		Verbs:     []string{needed.Verb},
		APIGroups: []string{needed.Group},
		Resources: []string{r.resource.Name()},
	}}}
	if needed.Group == rbacv1.GroupName { // or the API server would refuse what the user does not hold already
		role.Rules = append(role.Rules, rbacv1.PolicyRule{
			Verbs:     []string{"bind", "escalate"},
			APIGroups: []string{rbacv1.GroupName},
			Resources: []string{"roles", "clusterroles"},
		})
	}
	role.Name = fmt.Sprintf("%s-%.6x", DefaultUser, sha256.Sum256([]byte(r.user()+"\n"+needed.String())))
	if err := ensure(ctx, c.client, rbacPath+"clusterroles", &role); err != nil {
		return err
	}
	return c.bind(ctx, role.Name, role.Name, r.user(), needed)
}

// bind gives a user a ClusterRole, and returns once the API server allows what is needed.
func (p *Player) bind(ctx context.Context, name, role, to string, needed authorizationv1.ResourceAttributes) error {
	binding := rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: to}},
	}
	if err := ensure(ctx, p.client, rbacPath+"clusterrolebindings", &binding); err != nil {
		return err
	}

	question := &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{User: to, ResourceAttributes: &needed},
	}
	isAllowed := func(ctx context.Context) (bool, error) {
		reviews := p.client.AuthorizationV1().SubjectAccessReviews()
		review, err := reviews.Create(ctx, question, metav1.CreateOptions{})
		return err == nil && review.Status.Allowed, err
	}
	if err := wait.PollUntilContextTimeout(ctx, permitPoll, permitLimit, true, isAllowed); err != nil {
		return fmt.Errorf("permitting the request to %s: %w", to, err)
	}
	return nil
}

// completeWrite serves a CRD that a step has stored, and gives a setup step's object its status.
func (c *progress) completeWrite(ctx context.Context, r request) error {
	if r.resource.GroupResource() == apiextensionsv1.Resource("customresourcedefinitions") {
		return c.serve(ctx, r)
	}
	_, hasSubresource := c.served.Find(func(other kube.Resource) bool {
		return other.GroupVersionResource == r.resource.GroupVersionResource && other.Subresource == "status"
	})
	status := r.Object["status"]
	if !r.Setup || r.Subresource != "" || !hasSubresource || jsondoc.IsZero(status) {
		return nil
	}
	patch := c.client.Request(http.MethodPatch, r.statusPath()).
		SetHeader("Content-Type", string(types.MergePatchType)).
		Body(jsondoc.Encode(jsondoc.Object{"status": status}))
	if err := do(ctx, asSetup(patch)).err; err != nil {
		return &FailedError{Err: err}
	}
	return nil
}

func (c *progress) serve(ctx context.Context, r request) error {
	var crd webhook.CRD
	if err := json.Unmarshal(jsondoc.Encode(r.Object), &crd); err != nil {
		return err
	}
	c.served = c.served.With([]webhook.CRD{crd})
	return registration.Installer{Client: c.client, Sandbox: true}.AwaitUsable(ctx, r.Name)
}

// readBack returns the object by the versions that the step names.
func (c *progress) readBack(ctx context.Context, r request) (jsondoc.Object, error) {
	read := jsondoc.Object{}
	for _, name := range r.ReadAs {
		version := name[strings.LastIndex(name, "/")+1:] // it may be written as an apiVersion
		kind := r.Kind.GroupKind().WithVersion(version)
		resource, isServed := c.served.ForKind(kind)
		if !isServed {
			return nil, notServed(c.served, kind)
		}
		object, err := get(ctx, c.client, path.Join(resource.Path(r.namespace), r.Name))
		if err != nil {
			return nil, &FailedError{Err: err}
		}
		read[version] = contentOf(object)
	}
	return read, nil
}

// contentOf is an object without what names it, and what the API server sets.
func contentOf(object jsondoc.Object) jsondoc.Object {
	metadata := jsondoc.Object{}
	for _, key := range []string{"labels", "annotations", "finalizers"} {
		if value, isSet := jsondoc.Lookup(object, "metadata", key); isSet {
			metadata[key] = value
		}
	}
	object["metadata"] = metadata
	if len(metadata) == 0 {
		delete(object, "metadata")
	}
	delete(object, "apiVersion")
	delete(object, "kind")
	return object
}
