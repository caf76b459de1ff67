// Package why tells which of a cluster's webhooks an object meets.
package why

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/internal/webhook/match"
	"github.com/whdev/whdev/proxy"
)

// Question is the request around an object. Its zero value is the user's own create.
type Question struct {
	Operation, Subresource string
	Namespace              string
	As                     string
	AsGroups               []string
}

// Answer is one webhook's part in a request.
type Answer struct {
	Event string `json:"event"`
	// Request is the operation, the object and the user, in words.
	Request       string         `json:"request"`
	Type          proxy.HookType `json:"type"`
	Configuration string         `json:"configuration"`
	Webhook       string         `json:"webhook"`
	match.Decision
}

// Asker holds what is read of a cluster once.
type Asker struct {
	client         *kube.Client
	discovery      *kube.Discovery
	matcher        *match.Matcher
	configurations []webhook.Configuration
	runs           []inventory.Run
	self           user.DefaultInfo
}

// New reads the cluster.
func New(ctx context.Context, client *kube.Client, local state.Dir) (*Asker, error) {
	self, err := client.WhoAmI(ctx)
	if err != nil && !errors.Is(err, kube.ErrBlocked) {
		return nil, err
	}
	a := &Asker{client: client, self: user.DefaultInfo{Name: self.Username, UID: self.UID, Groups: self.Groups}}
	var reads errgroup.Group
	reads.Go(func() (err error) { a.discovery, err = client.Discover(ctx); return err })
	reads.Go(func() (err error) {
		survey, err := inventory.TakeForDiagnosis(ctx, client, local)
		a.runs, a.configurations = survey.Runs, survey.Configurations
		return err
	})
	err = reads.Wait()
	a.matcher = match.NewMatcher(a.discovery, a.authorize)
	return a, err
}

func (a *Asker) authorize(ctx context.Context, asked authorizer.Attributes) (authorizer.Decision, string, error) {
	spec := authorizationv1.SubjectAccessReviewSpec{User: asked.GetUser().GetName(), Groups: asked.GetUser().GetGroups()}
	if asked.IsResourceRequest() {
		spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Namespace: asked.GetNamespace(), Verb: asked.GetVerb(), Group: asked.GetAPIGroup(), Resource: asked.GetResource(), Subresource: asked.GetSubresource(), Name: asked.GetName(),
		}
	} else {
		spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Path: asked.GetPath(), Verb: asked.GetVerb()}
	}
	review, err := a.client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{})
	if err != nil || !review.Status.Allowed {
		return authorizer.DecisionNoOpinion, "", err
	}
	return authorizer.DecisionAllow, review.Status.Reason, nil
}

// Ask answers for every webhook, in the order in which they would be called.
func (a *Asker) Ask(ctx context.Context, object manifests.Object, q Question) (request string, answers []Answer, err error) {
	r, err := a.request(ctx, object, q)
	if err != nil {
		return "", nil, fmt.Errorf("%s: %w", object.Source, err)
	}
	request = fmt.Sprintf("%s %s %s, by %s", r.Operation, r.Resource.Name(), cmp.Or(webhook.QualifiedName(r.Namespace, r.Name), "with no name"), r.User.GetName())
	for _, c := range a.configurations {
		generation := names.GenerationIn(c.Labels)
		if generation != "" && !names.IsCopy(c.Name) {
			continue
		}
		at := slices.IndexFunc(a.runs, func(run inventory.Run) bool { return run.Generation == generation })
		if at >= 0 { // the scope's matchCondition decides the same, and is better explained
			c.Webhooks = a.runs[at].Scope.Widen(c.Webhooks)
		}
		for _, w := range c.Webhooks {
			decision := a.matcher.Decide(ctx, &w, r)
			if at >= 0 && decision.Clause == match.ScopeClause {
				decision.Reason = fmt.Sprintf("run %s takes only %s; widen that with -n or -A", a.runs[at].ID(), a.runs[at].Scope)
			}
			answers = append(answers, Answer{"webhook", request, webhook.HookOf(&c, &w).Type, c.Name, w.Name, decision})
		}
	}
	return request, answers, nil
}

func (q Question) operation() (admissionv1.OperationType, error) {
	operation := admissionv1.OperationType(strings.ToUpper(q.Operation))
	switch {
	case slices.Contains([]admissionv1.OperationType{admissionv1.Create, admissionv1.Update, admissionv1.Delete, admissionv1.Connect}, operation):
		return operation, nil
	case operation != "":
		return "", fmt.Errorf("--operation %q: write CREATE, UPDATE, DELETE or CONNECT; a patch is an UPDATE, and reads meet no webhook", q.Operation)
	case kube.IsConnect(q.Subresource):
		return admissionv1.Connect, nil
	case slices.Contains([]string{"", "eviction", "binding", "token"}, q.Subresource):
		return admissionv1.Create, nil
	}
	return admissionv1.Update, nil
}

// Validate finds what is wrong with the question in itself.
func (q Question) Validate() error {
	_, err := q.operation()
	return err
}

func (a *Asker) user(q Question) user.Info {
	if q.As == "" {
		return &a.self
	}
	groups := slices.Clone(q.AsGroups)
	if namespace, _, err := serviceaccount.SplitUsername(q.As); err == nil && len(groups) == 0 {
		groups = serviceaccount.MakeGroupNames(namespace)
	}
	return &user.DefaultInfo{Name: q.As, Groups: append(groups, user.AllAuthenticated)}
}

func (a *Asker) request(ctx context.Context, given manifests.Object, q Question) (r match.Request, err error) {
	main, ok := a.discovery.ForKind(given.GroupVersionKind())
	if !ok {
		return r, fmt.Errorf("the cluster serves no kind %q in %q; check both, or install its CRD", given.Kind, given.APIVersion)
	}
	if r.Resource, ok = a.discovery.Find(func(other kube.Resource) bool {
		return other.GroupVersionResource == main.GroupVersionResource && other.Subresource == q.Subresource
	}); !ok {
		return r, fmt.Errorf("--subresource %s: %s has none of that name", q.Subresource, main.Resource)
	}
	object := &unstructured.Unstructured{}
	if r.Operation, err = q.operation(); errors.Join(err, object.UnmarshalJSON(given.WithTypeMeta())) != nil {
		return r, cmp.Or(err, fmt.Errorf("%s is not a Kubernetes object", given))
	}
	r.Name, r.User = given.Name, a.user(q)
	if main.Namespaced {
		r.Namespace = cmp.Or(given.Namespace, q.Namespace, a.client.Namespace)
		object.SetNamespace(r.Namespace)
	}
	isNamespace := main.Group == "" && main.Resource == "namespaces"
	if isNamespace {
		r.Namespace = r.Name
		object.SetLabels(withName(object.GetLabels(), r.Name))
	}
	stored := object
	if r.Operation == admissionv1.Update || r.Operation == admissionv1.Delete {
		if found, err := kube.Into[unstructured.Unstructured](ctx, a.client.Request(http.MethodGet, main.Path(r.Namespace)).Suffix(r.Name)); err == nil && r.Name != "" {
			stored = found
		}
	}
	if r.Resource.Kind != main.Kind { // a Scale or an Eviction has none of its parent's labels
		object = &unstructured.Unstructured{}
		object.SetGroupVersionKind(r.Resource.Kind)
		object.SetName(r.Name)
		object.SetNamespace(r.Namespace)
		stored = object
	}
	switch r.Object = object; r.Operation {
	case admissionv1.Update:
		r.OldObject = stored
	case admissionv1.Delete:
		r.Object, r.OldObject = nil, stored
	}
	if isNamespace && r.Object != nil && q.Subresource == "" {
		r.NamespaceLabels = object.GetLabels()
	} else if r.Namespace != "" {
		r.NamespaceLabels, err = a.namespaceLabels(ctx, r.Namespace)
	}
	return r, err
}

func withName(labels map[string]string, name string) map[string]string {
	with := map[string]string{corev1.LabelMetadataName: name}
	maps.Copy(with, labels)
	return with
}

func (a *Asker) namespaceLabels(ctx context.Context, name string) (map[string]string, error) {
	namespace, err := a.client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("the namespace %s does not exist, so the request fails before any webhook; create it, or name another with -n", name)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the labels of namespace %s: %w", name, err)
	}
	return namespace.Labels, nil
}
