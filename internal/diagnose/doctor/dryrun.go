package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/match"
)

// harmless are the built-in resources that a valid object can be made for, with its spec.
func harmless() [][2]string {
	const pod = `{"containers":[{"name":"none","image":"none"}]}`
	return [][2]string{
		{"configmaps", ""}, {"secrets", ""}, {"serviceaccounts", ""}, {"pods", pod}, {"services", `{"ports":[{"port":80}]}`}, {"namespaces", ""},
		{"deployments", `{"selector":{"matchLabels":{"app":"none"}},"template":{"metadata":{"labels":{"app":"none"}},"spec":` + pod + `}}`},
		{"ingresses", `{"defaultBackend":{"service":{"name":"none","port":{"number":80}}}}`},
	}
}

// tryCalls makes the API server itself call each webhook whose chain looks
// whole, or whose port only looked closed.
func (w *world) tryCalls(ctx context.Context, all, chosen []*caller) {
	broken := slices.DeleteFunc(slices.Clone(all), func(c *caller) bool { return c.broken == nil || c.wh == nil || !webhook.FailsClosed(c.wh) })
	var sent sync.Map // webhooks that one dry run reaches share it
	forEach(chosen, func(c *caller) {
		if c.crd != nil {
			w.tryConverter(ctx, c)
			return
		}
		looksClosed := c.broken != nil && strings.Contains(c.broken.Message, "where nothing listens in the pod")
		request, ok := w.canary(ctx, c)
		if c.broken != nil && !looksClosed || !ok {
			return
		}
		// A mutating webhook that is known to be broken would stop the request first.
		if at := slices.IndexFunc(broken, func(other *caller) bool {
			return other != c && other.configuration.Mutating() && (!c.configuration.Mutating() || other.meta.Name < c.meta.Name) && w.matcher().Decide(ctx, other.wh, request).Called
		}); at >= 0 {
			c.note(blockedBy(broken[at].wh.Name))
			return
		}
		body, path := jsondoc.Encode(request.Object.Object), request.Resource.Path(request.Namespace)
		send, _ := sent.LoadOrStore(path+string(body), sync.OnceValue(func() error {
			_, err := kube.Into[struct{}](ctx, w.client.Request(http.MethodPost, path).Param("dryRun", metav1.DryRunAll).Body(body))
			return err
		}))
		judgeDryRun(c, send.(func() error)(), looksClosed) //nolint:forcetypeassert // it was stored just above
	})
}

func blockedBy(wh string) findings.Finding {
	return findings.New(findings.Advice, findings.NotChecked, "not checked: a dry run, because the webhook %s stops it first", wh).Try("fix that one, and run whdev doctor again")
}

func judgeDryRun(c *caller, err error, looksClosed bool) {
	said := ParseError(fmt.Sprint(err))
	switch {
	case looksClosed:
		if webhook.FailsClosed(c.wh) && (err == nil || said.Name == c.wh.Name && said.Denied) {
			c.found, c.broken = slices.DeleteFunc(c.found, func(f findings.Finding) bool { return f == *c.broken }), nil
		}
	case said.Name == c.wh.Name && said.Finding.Code != "":
		c.note(said.Finding)
	case err == nil && !webhook.FailsClosed(c.wh):
		c.note(findings.New(findings.Advice, findings.NotChecked, "not checked: whether the API server reaches it, since failurePolicy Ignore hides a failed call").
			Try("watch its calls with whdev up --tap %s", c.meta.Name))
	case err == nil || said.Name == c.wh.Name:
	case said.Name != "":
		c.note(blockedBy(said.Name))
	case apierrors.IsForbidden(err):
		c.note(notChecked("a dry run", err))
	}
}

// canary finds a harmless create that the webhook matches.
func (w *world) canary(ctx context.Context, c *caller) (match.Request, bool) {
	namespaces := []string{w.client.Namespace}
	for _, namespace := range w.namespaces {
		if namespace.DeletionTimestamp == nil && !scope.IsSystem(namespace.Name) {
			namespaces = append(namespaces, namespace.Name)
		}
	}
	at := slices.IndexFunc(namespaces, func(name string) bool { return match.Selects(c.wh.NamespaceSelector, w.namespaceLabels(name)) })
	candidates := harmless()
	for _, crd := range w.crds {
		candidates = append(candidates, [2]string{crd.Spec.Names.Plural, "{}"})
	}
	for _, candidate := range candidates {
		resource, ok := w.discovery.Find(func(r kube.Resource) bool {
			return r.Name() == candidate[0] && match.Matches(c.wh.Rules, r, admissionv1.Create)
		})
		if !ok {
			continue
		}
		request := w.sample(resource, admissionv1.Create, namespaces[max(at, 0)], labelsFor(c.wh.ObjectSelector))
		if w.matcher().Decide(ctx, c.wh, request).Called {
			if candidate[1] != "" {
				request.Object.Object["spec"] = jsondoc.Parse([]byte(candidate[1]))
			}
			return request, true
		}
	}
	return match.Request{}, false
}

// tryConverter reads the CRD's objects at each version.
func (w *world) tryConverter(ctx context.Context, c *caller) {
	at := func(version string) kube.Resource {
		return kube.Resource{
			GroupVersionResource: schema.GroupVersionResource{Group: c.crd.Spec.Group, Version: version, Resource: c.crd.Spec.Names.Plural}, Namespaced: c.crd.Spec.Scope == "Namespaced",
		}
	}
	for _, version := range c.crd.Spec.Versions {
		if !version.Served || c.broken != nil {
			continue
		}
		_, err := kube.ListMetadata(ctx, w.client.Request(http.MethodGet, at(version.Name).Path("")).Param("limit", "100").MaxRetries(0))
		if said := ParseError(fmt.Sprint(err)); apierrors.IsForbidden(err) {
			c.note(notChecked("reading its objects", err))
		} else if said.Finding.Code != "" && len(c.crd.Status.StoredVersions) > 0 {
			c.note(w.culprit(ctx, at(c.crd.Status.StoredVersions[0]), at(version.Name), said.Finding))
		}
	}
	for _, namespace := range w.namespaces {
		if c.broken != nil && slices.ContainsFunc(namespace.Status.Conditions, func(condition corev1.NamespaceCondition) bool {
			return condition.Status == corev1.ConditionTrue && strings.Contains(condition.Message, c.crd.Spec.Group) ||
				condition.Type == corev1.NamespaceDeletionContentFailure && condition.Status == corev1.ConditionTrue && strings.Contains(condition.Message, "(re)initializing")
		}) {
			c.note(findings.New(findings.Error, findings.ConversionDownBlocksCleanup, "the namespace %s cannot be deleted while this conversion webhook is down", namespace.Name).
				Because("the namespace controller must list every resource first").Try("fix the %s; removing the namespace's finalizer would only leave its objects behind", c.broken.Code))
		}
	}
}

// culprit narrows a failed list to one object, if others convert.
func (w *world) culprit(ctx context.Context, stored, wanted kube.Resource, failure findings.Finding) findings.Finding {
	list, err := kube.ListMetadata(ctx, w.client.Request(http.MethodGet, stored.Path("")).Param("limit", "100").MaxRetries(0))
	if err != nil || failure.Code != findings.HandlerPanic && failure.Code != findings.ProbeFailed {
		return failure
	}
	bad, good := "", false
	for _, item := range list.Items {
		_, err := kube.Into[struct{}](ctx, w.client.Request(http.MethodGet, wanted.Path(item.Namespace)).Suffix(item.Name).MaxRetries(0))
		if errors.Is(err, context.DeadlineExceeded) {
			break
		}
		if good = good || err == nil; err != nil && bad == "" {
			bad = webhook.QualifiedName(item.Namespace, item.Name)
		}
		if good && bad != "" {
			return findings.New(findings.Error, findings.ConversionFailsOnOneObject, "the conversion webhook fails on %s and converts others, which fails every list and watch at %s", bad, wanted.Version).
				Because("%s", failure.Cause).Try("look for an optional field that this object lacks")
		}
	}
	return failure
}

func (w *world) hasNodes(ctx context.Context) bool {
	nodes, err := kube.ListMetadata(ctx, w.client.Request(http.MethodGet, "/api/v1/nodes").Param("limit", "1"))
	return err != nil || len(nodes.Items) > 0
}
