package doctor

import (
	"context"
	"net/http"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/webhook/callerror"
	"github.com/whdev/whdev/internal/webhook/match"
)

// tryCalls makes the API server itself call each webhook whose chain looks
// whole, or whose port only looked closed.
func (c *clusterSnapshot) tryCalls(ctx context.Context, all, chosen []*examinedWebhook) {
	blockers := keep(all, func(w *examinedWebhook) bool { return w.isBroken() && w.failsClosed() })
	forEach(chosen, func(w *examinedWebhook) {
		if w.crd != nil {
			c.tryConversion(ctx, w)
		} else {
			c.tryAdmission(ctx, w, blockers)
		}
	})
}

// tryAdmission sends a dry run, unless one of the blockers, which are known to be broken, would stop it first.
func (c *clusterSnapshot) tryAdmission(ctx context.Context, w *examinedWebhook, blockers []*examinedWebhook) {
	if w.isBroken() && !w.rootCause.portLooksClosed {
		return
	}
	request, ok := c.harmlessCreate(ctx, w)
	if !ok {
		return
	}
	for _, blocker := range blockers {
		if blocker.runsBefore(w) && c.isCalled(ctx, blocker, request) {
			w.note(blockedBy(blocker.admission.Name))
			return
		}
	}

	path := request.Resource.Path(request.Namespace)
	body := jsondoc.Encode(request.Object.Object)
	w.judgeDryRun(c.dryRuns.get(path+string(body), func() error {
		create := c.client.Request(http.MethodPost, path).Param("dryRun", metav1.DryRunAll).Body(body)
		_, err := kube.Into[struct{}](ctx, create)
		return err
	}))
}

// runsBefore follows the API server: mutating webhooks in the order of their
// configurations' names, and then all validating ones at once.
func (w *examinedWebhook) runsBefore(other *examinedWebhook) bool {
	if !w.configuration.Mutating() {
		return false
	}
	return !other.configuration.Mutating() || w.meta.Name < other.meta.Name
}

func blockedBy(name string) findings.Finding {
	return findings.New(findings.Advice, findings.NotChecked,
		"not checked: a dry run, because the webhook %s stops it first", name).
		Try("fix that one, and run whdev doctor again")
}

func (w *examinedWebhook) judgeDryRun(err error) {
	complaint := complaintOf(callerror.Of(err))
	aboutThis := complaint.Name == w.admission.Name

	if w.isBroken() { // its port looked closed
		deniedByThis := aboutThis && complaint.Denied
		answered := err == nil || deniedByThis
		if answered && w.failsClosed() {
			w.retract(func(o observation) bool { return o.portLooksClosed })
		}
		return
	}

	switch {
	case err == nil:
		if !w.failsClosed() {
			w.note(findings.New(findings.Advice, findings.NotChecked,
				"not checked: whether the API server reaches it, since failurePolicy Ignore hides a failed call").
				Try("watch its calls with whdev up --tap %s", w.meta.Name))
		}
	case aboutThis:
		if complaint.showsFault() {
			w.note(complaint.Finding)
		}
	case complaint.Name != "":
		w.note(blockedBy(complaint.Name))
	case apierrors.IsForbidden(err):
		w.note(notChecked("a dry run", err))
	}
}

// candidate is a resource to try a create of, with the spec that it needs, if any.
type candidate struct{ resource, spec string }

// candidates are the built-in resources that a valid object can be made for, and then the custom ones.
func (c *clusterSnapshot) candidates() []candidate {
	const (
		pod      = `{"containers":[{"name":"none","image":"none"}]}`
		template = `{"metadata":{"labels":{"app":"none"}},"spec":` + pod + `}`
	)
	all := []candidate{
		{resource: "configmaps"},
		{resource: "secrets"},
		{resource: "serviceaccounts"},
		{resource: "pods", spec: pod},
		{resource: "services", spec: `{"ports":[{"port":80}]}`},
		{resource: "namespaces"},
		{resource: "deployments", spec: `{"selector":{"matchLabels":{"app":"none"}},"template":` + template + `}`},
		{resource: "ingresses", spec: `{"defaultBackend":{"service":{"name":"none","port":{"number":80}}}}`},
	}
	for _, crd := range c.crds {
		all = append(all, candidate{resource: crd.Spec.Names.Plural, spec: "{}"})
	}
	return all
}

// harmlessCreate finds a create that the webhook matches.
func (c *clusterSnapshot) harmlessCreate(ctx context.Context, w *examinedWebhook) (match.Request, bool) {
	namespace := c.namespaceFor(w)
	for _, candidate := range c.candidates() {
		resource, ok := c.discovery.Find(func(r kube.Resource) bool {
			return r.Name() == candidate.resource && match.Matches(w.admission.Rules, r, admissionv1.Create)
		})
		if !ok {
			continue
		}

		request := c.sample(resource, admissionv1.Create, namespace, labelsFor(w.admission.ObjectSelector))
		if c.isCalled(ctx, w, request) {
			if candidate.spec != "" {
				request.Object.Object["spec"] = jsondoc.Parse([]byte(candidate.spec))
			}
			return request, true
		}
	}
	return match.Request{}, false
}

// namespaceFor prefers the user's own namespace, and then an ordinary one that the webhook selects.
func (c *clusterSnapshot) namespaceFor(w *examinedWebhook) string {
	if c.selectsNamespace(w, c.client.Namespace) {
		return c.client.Namespace
	}
	for _, namespace := range c.namespaces {
		ordinary := namespace.DeletionTimestamp == nil && !scope.IsSystem(namespace.Name)
		if ordinary && c.selectsNamespace(w, namespace.Name) {
			return namespace.Name
		}
	}
	return c.client.Namespace
}
