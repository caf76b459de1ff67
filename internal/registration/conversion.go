package registration

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/cert"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
)

// Convert points the wanted CRDs at the run.
func (r *Registration) Convert(ctx context.Context) error {
	for _, c := range r.desired.Conversions {
		r.hooks[r.endpoint.pathOf(c.Hook())] = c.Hook()
	}
	r.router.Hooks(maps.Clone(r.hooks))
	read := map[string]*webhook.CRD{}
	for _, c := range r.desired.Conversions {
		crd, err := kube.Get[webhook.CRD](ctx, r.client, names.CRDsPath+"/"+c.CRD)
		if err != nil {
			return fmt.Errorf("reading the CRD %s: %w", c.CRD, err)
		}
		if err := r.setSplit(ctx, c, crd); err != nil {
			return err
		}
		read[c.CRD] = crd
	}
	write, done := finishing(ctx)
	defer done()
	return each(r.desired.Conversions, func(c Conversion) error {
		err := rawclient.Edit(write, r.client.API, names.CRDsPath+"/"+c.CRD, func(crd *undo.CRD) ([]rawclient.Op, error) { return r.redirect(c, crd) })
		if err == nil {
			err = undo.ReleaseFields(write, r.client.API, c.CRD)
		}
		if err == nil {
			err = awaitServed(ctx, r.client, read[c.CRD], without(c.Serve, ServedVersions(read[c.CRD])))
		}
		if err != nil && !IsFinal(err) {
			return fmt.Errorf("redirecting the conversion of %s: %w", c.CRD, err)
		}
		return err
	})
}

// conversion webhook is the run's clientConfig. It still trusts the original's CA, since
// an apply may put the original's address back and leave the caBundle alone.
func (r *Registration) converter(c Conversion, original undo.Conversion) undo.ClientConfig {
	ours := r.endpoint.clientConfig(r.endpoint.pathOf(c.Hook()))
	if was := original.Webhook; was != nil {
		if _, err := cert.ParseCertsPEM(was.ClientConfig.CABundle); err == nil {
			ours.CABundle = slices.Concat(ours.CABundle, was.ClientConfig.CABundle)
		}
	}
	return undo.ClientConfig{URL: ours.URL, Service: (*undo.Service)(ours.Service), CABundle: ours.CABundle}
}

func (r *Registration) redirect(c Conversion, crd *undo.CRD) ([]rawclient.Op, error) {
	if holder := Holder(crd.Metadata.Annotations); holder == r.plan.Generation {
		return nil, nil
	} else if holder != "" {
		return nil, &StoppedError{heldBy(c.CRD, holder)}
	}
	original := crd.Spec.Conversion
	record := undo.Redirect{Version: undo.Version, Generation: r.plan.Generation, Original: original, Ours: r.converter(c, original), Annotations: map[string]string{}}
	var ops []rawclient.Op
	ops, record.Served = crd.Serve(c.Serve, true)
	if original.Webhook != nil { // whatever is not redirected stays as it is
		ops = append(ops, rawclient.Set("/spec/conversion/webhook/clientConfig", record.Ours))
	} else {
		ops = append(ops, rawclient.Set("/spec/conversion", undo.Conversion{
			Strategy: string(apiextensionsv1.WebhookConverter),
			Webhook:  &undo.ConversionWebhook{ClientConfig: record.Ours, ConversionReviewVersions: c.ReviewVersions},
		}))
	}
	for _, key := range webhook.InjectorAnnotations() {
		if value, ok := crd.Metadata.Annotations[key]; ok {
			record.Annotations[key] = value
			ops = append(ops, rawclient.Remove(rawclient.AnnotationPath(key)))
		}
	}
	record.NoteManagers(crd)
	return append(ops, annotate(crd.Metadata.Annotations, names.RedirectAnnotation, inventory.Encode(record))...), nil
}

// Holder is the tag of the run that has redirected a CRD, if one has.
func Holder(annotations map[string]string) string {
	stored, ok := annotations[names.RedirectAnnotation]
	if !ok {
		return ""
	}
	redirect, err := undo.ParseRedirect(stored)
	if err != nil {
		return "unknown"
	}
	return redirect.Generation
}

func heldBy(crd, generation string) string {
	return fmt.Sprintf("run %s holds the conversion of %s, and one run can at a time; whdev status tells whose it is", names.RunID(generation), crd)
}

func (r *Registration) stillRedirected(ctx context.Context, c Conversion) error {
	crd, err := kube.Get[webhook.CRD](ctx, r.client, names.CRDsPath+"/"+c.CRD)
	if apierrors.IsNotFound(err) {
		return &StoppedError{"the CRD " + c.CRD + " was deleted; install it again, and start whdev again"}
	}
	if err != nil {
		return err
	}
	now, _ := webhook.ConversionClientConfig(crd)
	sameTarget := r.converter(c, undo.Conversion{}).SameTarget(undo.ClientConfig{URL: now.URL, Service: (*undo.Service)(now.Service)})
	if sameTarget && bytes.HasPrefix(now.CABundle, r.endpoint.CA) && Holder(crd.Annotations) == r.plan.Generation {
		return r.setSplit(ctx, c, crd) // the installed webhook's Service may have come or gone
	}
	var stored undo.CRD
	_ = json.Unmarshal([]byte(inventory.Encode(crd)), &stored) // the two types have one form
	applied := !sameTarget && Holder(crd.Annotations) == r.plan.Generation && stored.TargetIsApplied()
	return &revertedError{what: "crd/" + c.CRD, object: crd.ObjectMeta, applied: applied}
}

// ConversionOf describes the conversion webhook of the first CRD that has one.
func ConversionOf(crds ...*webhook.CRD) (Conversion, bool) {
	for _, crd := range crds {
		if converter, ok := webhook.ConversionClientConfig(crd); ok {
			return Conversion{CRD: crd.Name, Path: webhook.Path(converter), ReviewVersions: crd.Spec.Conversion.Webhook.ConversionReviewVersions}, true
		}
	}
	return Conversion{}, false
}

// Objection says why an installed CRD's conversions are not the run's to take
// unasked, or "" if they are.
func Objection(ctx context.Context, client *kube.Client, crd *webhook.CRD, within scope.Scope) string {
	if holder := Holder(crd.Annotations); holder != "" {
		return heldBy(crd.Name, holder)
	}
	flag := "--intercept crd/" + crd.Name
	if crd.Spec.Scope == apiextensionsv1.ClusterScoped && !within.All {
		return "its objects have no namespace, so yours cannot be told from anyone else's; on a cluster of your own, " + flag + " or -A converts them all"
	}
	converter, ok := webhook.ConversionClientConfig(crd)
	if !ok {
		return ""
	}
	ask := "; to take its place within the scope, pass " + flag
	if converter.Service == nil {
		return "its conversion webhook is " + webhook.Backend(converter) + ask
	}
	switch _, err := serviceOf(ctx, client, converter.Service); {
	case err == nil:
		return fmt.Sprintf("its conversion webhook's Service %s/%s exists%s", converter.Service.Namespace, converter.Service.Name, ask)
	case !apierrors.IsNotFound(err):
		return "its conversion webhook's Service could not be checked (" + err.Error() + ")" + ask
	}
	return ""
}

// Within limits the conversion to a scope, where the kind allows that. If the
// installed CRD is as InstallCRDs leaves one without a conversion webhook, it also serves the given one's versions.
func (c Conversion) Within(ctx context.Context, client *kube.Client, within scope.Scope, given, installed *webhook.CRD) Conversion {
	if installed.Spec.Scope == apiextensionsv1.NamespaceScoped && !within.All {
		c.Namespaces = within.Namespaces
	}
	lacksVersions := len(without(ServedVersions(given), ServedVersions(installed))) > 0
	if servesOnlyStorage(installed) && lacksVersions && converterOf(ctx, client, installed) != present {
		defined := func(name string) bool {
			return slices.ContainsFunc(installed.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == name })
		}
		c.Serve = slices.DeleteFunc(ServedVersions(given), func(name string) bool { return !defined(name) })
	}
	return c
}

// BeforeRedirect returns a CRD as it is without the run that has redirected it.
func BeforeRedirect(crd *webhook.CRD) *webhook.CRD {
	redirect, err := undo.ParseRedirect(crd.Annotations[names.RedirectAnnotation])
	if err != nil {
		return crd
	}
	before := crd.DeepCopy()
	delete(before.Annotations, names.RedirectAnnotation)
	before.Spec.Conversion = nil
	_ = json.Unmarshal([]byte(inventory.Encode(redirect.Original)), &before.Spec.Conversion) // the two types have one form
	for i, version := range before.Spec.Versions {
		before.Spec.Versions[i].Served = version.Served && !slices.Contains(redirect.Served, version.Name)
	}
	return before
}
