package registration

import (
	"context"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/webhook"
)

// This file decides whether and how far a run takes a CRD's conversions.

// ConversionOf describes the conversion webhook of the first CRD that has one.
func ConversionOf(crds ...*webhook.CRD) (Conversion, bool) {
	for _, crd := range crds {
		if clientConfig, hasWebhook := webhook.ConversionClientConfig(crd); hasWebhook {
			return Conversion{
				CRD:            crd.Name,
				Path:           webhook.Path(clientConfig),
				ReviewVersions: crd.Spec.Conversion.Webhook.ConversionReviewVersions,
			}, true
		}
	}
	return Conversion{}, false
}

// Objection says why a run may not take an installed CRD's conversions without
// being asked to. It returns "" if the run may.
func Objection(ctx context.Context, client *kube.Client, crd *webhook.CRD, within scope.Scope) string {
	if holder := Holder(crd.Annotations); holder != "" {
		return heldBy(crd.Name, holder)
	}
	flag := "--intercept crd/" + crd.Name
	if crd.Spec.Scope == apiextensionsv1.ClusterScoped && !within.All {
		return "its objects have no namespace, so yours cannot be told from anyone else's; " +
			"on a cluster of your own, " + flag + " or -A converts them all"
	}
	installed, hasWebhook := webhook.ConversionClientConfig(crd)
	if !hasWebhook {
		return ""
	}
	advice := "to take its place within the scope, pass " + flag
	ref := installed.Service
	if ref == nil {
		return fmt.Sprintf("its conversion webhook is %s; %s", webhook.Backend(installed), advice)
	}
	_, err := serviceOf(ctx, client, ref)
	switch {
	case apierrors.IsNotFound(err):
		return ""
	case err != nil:
		return fmt.Sprintf("its conversion webhook's Service could not be checked (%v); %s", err, advice)
	}
	return fmt.Sprintf("its conversion webhook's Service %s/%s exists; %s", ref.Namespace, ref.Name, advice)
}

// Within limits the conversion to a scope, where the kind allows that. If the installed CRD is as
// InstallCRDs leaves one that nothing converts, the run also serves the given CRD's versions.
func (c Conversion) Within(
	ctx context.Context,
	client *kube.Client,
	within scope.Scope,
	given, installed *webhook.CRD,
) Conversion {
	if installed.Spec.Scope == apiextensionsv1.NamespaceScoped && !within.All {
		c.Namespaces = within.Namespaces
	}
	lacksVersions := len(without(servedVersions(given), servedVersions(installed))) > 0
	if servesOnlyStorage(installed) && lacksVersions && presenceOfWebhook(ctx, client, installed) != present {
		isUndefined := func(version string) bool { return !definesVersion(installed, version) }
		c.Serve = slices.DeleteFunc(servedVersions(given), isUndefined)
	}
	return c
}

// presence says whether a CRD has the conversion webhook that it needs.
type presence int

const (
	// present is also a CRD that needs none.
	present presence = iota
	absent
	// unverified is a conversion webhook at a URL, or behind a Service that cannot be read.
	unverified
)

func presenceOfWebhook(ctx context.Context, client *kube.Client, crd *webhook.CRD) presence {
	clientConfig, needsOne := webhook.ConversionClientConfig(crd)
	switch {
	case !needsOne:
		return present
	case clientConfig.Service == nil:
		return unverified
	}
	_, err := serviceOf(ctx, client, clientConfig.Service)
	switch {
	case err == nil:
		return present
	case apierrors.IsNotFound(err):
		return absent
	}
	return unverified
}

func definesVersion(crd *webhook.CRD, name string) bool {
	return slices.ContainsFunc(crd.Spec.Versions, func(version apiextensionsv1.CustomResourceDefinitionVersion) bool {
		return version.Name == name
	})
}

func servedVersions(crd *webhook.CRD) (served []string) {
	for _, version := range crd.Spec.Versions {
		if version.Served {
			served = append(served, version.Name)
		}
	}
	return served
}

func servesOnlyStorage(crd *webhook.CRD) bool {
	for _, version := range crd.Spec.Versions {
		if version.Served != version.Storage {
			return false
		}
	}
	return true
}
