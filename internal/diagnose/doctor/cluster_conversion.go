package doctor

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/callerror"
)

// maxConverted is how many of a CRD's objects are read.
const maxConverted = "100"

// tryConversion reads the CRD's objects at each version.
func (c *clusterSnapshot) tryConversion(ctx context.Context, w *examinedWebhook) {
	for _, version := range w.crd.Spec.Versions {
		if !version.Served || w.isBroken() {
			continue
		}

		_, err := kube.ListMetadata(ctx, c.listRequest(w.crd, version.Name))
		complaint := complaintOf(callerror.Of(err))
		switch {
		case apierrors.IsForbidden(err):
			w.note(notChecked("reading its objects", err))
		case complaint.showsFault() && len(w.crd.Status.StoredVersions) > 0:
			w.note(c.narrowToOneObject(ctx, w.crd, version.Name, complaint.Finding))
		}
	}
	if !w.isBroken() {
		return
	}

	for _, namespace := range c.namespaces {
		if isStuckOn(&namespace, w.crd) {
			w.note(findings.New(findings.Error, findings.ConversionDownBlocksCleanup,
				"the namespace %s cannot be deleted while this conversion webhook is down", namespace.Name).
				Because("the namespace controller must list every resource first").
				Try("fix the %s; removing the namespace's finalizer would only leave its objects behind",
					w.rootCause.Code))
		}
	}
}

func resourceAt(crd *webhook.CRD, version string) kube.Resource {
	groupVersion := schema.GroupVersion{Group: crd.Spec.Group, Version: version}
	return kube.Resource{
		GroupVersionResource: groupVersion.WithResource(crd.Spec.Names.Plural),
		Namespaced:           crd.Spec.Scope == apiextensionsv1.NamespaceScoped,
	}
}

func (c *clusterSnapshot) listRequest(crd *webhook.CRD, version string) *rest.Request {
	path := resourceAt(crd, version).Path("")
	return c.client.Request(http.MethodGet, path).Param("limit", maxConverted).MaxRetries(0)
}

// isStuckOn reads the namespace controller's words on why a deletion does not finish.
func isStuckOn(namespace *corev1.Namespace, crd *webhook.CRD) bool {
	return slices.ContainsFunc(namespace.Status.Conditions, func(condition corev1.NamespaceCondition) bool {
		if condition.Status != corev1.ConditionTrue {
			return false
		}
		// A watch cache that cannot convert its objects never starts, and its error names no resource.
		cacheIsDown := condition.Type == corev1.NamespaceDeletionContentFailure &&
			strings.Contains(condition.Message, "(re)initializing")
		return cacheIsDown || strings.Contains(condition.Message, crd.Spec.Group)
	})
}

// narrowToOneObject blames a failed list at a version on one object, if others convert.
func (c *clusterSnapshot) narrowToOneObject(
	ctx context.Context, crd *webhook.CRD, version string, failure findings.Finding,
) findings.Finding {
	mayDependOnObject := failure.Code == findings.HandlerPanic || failure.Code == findings.ProbeFailed
	if !mayDependOnObject {
		return failure
	}
	stored, err := kube.ListMetadata(ctx, c.listRequest(crd, crd.Status.StoredVersions[0]))
	if err != nil {
		return failure
	}

	culprit, found := analyze.FindCulprit(stored.Items, func(object metav1.PartialObjectMetadata) (bool, error) {
		path := resourceAt(crd, version).Path(object.Namespace)
		_, err := kube.Into[struct{}](ctx, c.client.Request(http.MethodGet, path).Suffix(object.Name).MaxRetries(0))
		if errors.Is(err, context.DeadlineExceeded) {
			return false, err
		}
		return err == nil, nil
	})
	if !found {
		return failure
	}
	return findings.New(findings.Error, findings.ConversionFailsOnOneObject,
		"the conversion webhook fails on %s and converts others, which fails every list and watch at %s",
		webhook.QualifiedName(culprit.Namespace, culprit.Name), version).
		Because("%s", failure.Cause).
		Try("look for an optional field that this object lacks")
}
