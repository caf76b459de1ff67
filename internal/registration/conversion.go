package registration

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/cluster"
	"github.com/whdev/whdev/internal/manifests"
	"github.com/whdev/whdev/internal/runs"
	"github.com/whdev/whdev/internal/scope"
	"github.com/whdev/whdev/internal/undo"
)

// Convert points the wanted CRDs at the run.
func (r *Registration) Convert(ctx context.Context) error {
	for _, c := range r.wanted.Conversions {
		r.hooks[r.endpoint.pathOf(c.Hook())] = c.Hook()
	}
	r.router.Hooks(maps.Clone(r.hooks))
	write, done := finishing(ctx)
	defer done()
	return each(r.wanted.Conversions, func(c Conversion) error {
		err := undo.Edit(write, r.client.API, undo.CRDsPath+"/"+c.CRD, func(crd *undo.CRD) ([]undo.Op, error) { return r.redirect(c, crd) })
		if err != nil && !IsFinal(err) {
			return fmt.Errorf("redirecting the conversion of %s: %w", c.CRD, err)
		}
		return err
	})
}

func (r *Registration) converter(c Conversion) undo.ClientConfig {
	ours := r.endpoint.clientConfig(r.endpoint.pathOf(c.Hook()))
	return undo.ClientConfig{URL: ours.URL, Service: (*undo.Service)(ours.Service), CABundle: ours.CABundle}
}

func (r *Registration) redirect(c Conversion, crd *undo.CRD) ([]undo.Op, error) {
	if holder := Holder(crd.Metadata.Annotations); holder == r.plan.Tag {
		return nil, nil
	} else if holder != "" {
		return nil, &StoppedError{heldBy(c.CRD, holder)}
	}
	record := undo.Redirect{Version: undo.Version, Tag: r.plan.Tag, Original: crd.Spec.Conversion, Ours: r.converter(c), Annotations: map[string]string{}}
	ops := []undo.Op{undo.Set("/spec/conversion", undo.Conversion{
		Strategy: string(apiextensionsv1.WebhookConverter),
		Webhook:  &undo.ConversionWebhook{ClientConfig: record.Ours, ConversionReviewVersions: c.ReviewVersions},
	})}
	if was := crd.Spec.Conversion.Webhook; was != nil { // whatever is not redirected stays as it is
		ops = []undo.Op{undo.Set("/spec/conversion/webhook/clientConfig", record.Ours)}
	}
	for _, key := range manifests.InjectorAnnotations() {
		if value, ok := crd.Metadata.Annotations[key]; ok {
			record.Annotations[key] = value
			ops = append(ops, undo.Remove(undo.AnnotationPath(key)))
		}
	}
	return append(ops, annotate(crd.Metadata.Annotations, undo.RedirectAnnotation, runs.Encode(record))...), nil
}

// Holder is the tag of the run that has redirected a CRD, if one has.
func Holder(annotations map[string]string) string {
	stored, ok := annotations[undo.RedirectAnnotation]
	if !ok {
		return ""
	}
	redirect, err := undo.ParseRedirect(stored)
	if err != nil {
		return "unknown"
	}
	return redirect.Tag
}

func heldBy(crd, tag string) string {
	return fmt.Sprintf("run %s holds the conversion of %s, and one run can at a time; wait, or end it with `whdev down %[1]s`", runs.IDOf(tag), crd)
}

func (r *Registration) stillRedirected(ctx context.Context, c Conversion) error {
	crd, err := cluster.Get[manifests.CRD](ctx, r.client, undo.CRDsPath+"/"+c.CRD)
	if apierrors.IsNotFound(err) {
		return &StoppedError{"the CRD " + c.CRD + " was deleted; install it again, and start whdev again"}
	}
	if err != nil {
		return err
	}
	now, _ := manifests.Converter(crd)
	ours := r.converter(c)
	if !ours.SameTarget(undo.ClientConfig{URL: now.URL, Service: (*undo.Service)(now.Service)}) || !bytes.Equal(ours.CABundle, now.CABundle) {
		return &revertedError{"crd/" + c.CRD, crd.ObjectMeta}
	}
	return nil
}

// ConversionOf describes the converter of the first CRD that has one.
func ConversionOf(crds ...*manifests.CRD) (Conversion, bool) {
	for _, crd := range crds {
		if converter, ok := manifests.Converter(crd); ok {
			return Conversion{crd.Name, manifests.Path(converter), crd.Spec.Conversion.Webhook.ConversionReviewVersions}, true
		}
	}
	return Conversion{}, false
}

// Objection says why an installed CRD's conversions are not the run's to take
// unasked, or "" if they are. Conversion cannot be scoped, so they are only
// where nothing else converts and nobody else's objects are stored.
func Objection(ctx context.Context, client *cluster.Client, crd *manifests.CRD, within scope.Scope) string {
	if holder := Holder(crd.Annotations); holder != "" {
		return heldBy(crd.Name, holder)
	}
	const ask = "; to take everyone's conversions anyway, pass --intercept crd/"
	if converter, ok := manifests.Converter(crd); ok {
		if converter.Service == nil {
			return "its converter is " + manifests.Backend(converter) + ask + crd.Name
		}
		_, err := client.CoreV1().Services(converter.Service.Namespace).Get(ctx, converter.Service.Name, metav1.GetOptions{})
		if err == nil {
			return fmt.Sprintf("its converter's Service %s/%s exists%s%s", converter.Service.Namespace, converter.Service.Name, ask, crd.Name)
		} else if !apierrors.IsNotFound(err) {
			return "its converter's Service could not be checked (" + err.Error() + ")" + ask + crd.Name
		}
	}
	// Only a version that needs no conversion can be listed now.
	var err error
	for _, version := range slices.Backward(crd.Status.StoredVersions) {
		var outside string
		resource := cluster.Resource{GroupVersionResource: schema.GroupVersionResource{Group: crd.Spec.Group, Version: version, Resource: crd.Spec.Names.Plural}}
		if outside, err = firstOutside(ctx, client, resource, within); err == nil && outside != "" {
			return "the stored object " + outside + " is outside the scope" + ask + crd.Name
		} else if err == nil {
			return ""
		}
	}
	if err == nil || within.All {
		return ""
	}
	return "its stored objects could not be listed (" + err.Error() + ")" + ask + crd.Name
}

func firstOutside(ctx context.Context, client *cluster.Client, resource cluster.Resource, within scope.Scope) (string, error) {
	for next := ""; ; {
		page, err := cluster.ListMetadata(ctx, client.Request(http.MethodGet, resource.Path("")).Param("limit", "2000").Param("continue", next).MaxRetries(0))
		if err != nil {
			return "", err
		}
		for _, item := range page.Items {
			if !within.HasNamespace(item.Namespace) {
				return manifests.QualifiedName(item.Namespace, item.Name), nil
			}
		}
		if next = page.Continue; next == "" {
			return "", nil
		}
	}
}

// BeforeRedirect returns a redirected CRD with the converter that it had.
func BeforeRedirect(crd *manifests.CRD) *manifests.CRD {
	before := crd.DeepCopy()
	before.Spec.Conversion = nil
	if redirect, err := undo.ParseRedirect(crd.Annotations[undo.RedirectAnnotation]); err == nil {
		_ = json.Unmarshal([]byte(runs.Encode(redirect.Original)), &before.Spec.Conversion) // the two types have one form
	}
	return before
}
