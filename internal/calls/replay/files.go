package replay

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/internal/webhook/match"
	"github.com/whdev/whdev/proxy"
)

// Project tells where to send what is not a recorded call.
type Project struct {
	// Path is the user's own choice.
	Path string
	// Input has the project's webhooks and CRDs, if there are any.
	Input *manifests.Input
	// Recorded returns the webhooks that were last called for a kind.
	Recorded func(kind string) []proxy.Hook
}

// The versions of the reviews that whdev builds.
const (
	admissionReview  = "admission.k8s.io/v1"
	conversionReview = "apiextensions.k8s.io/v1"
)

// Read makes items of files and directories of saved calls, reviews and plain objects.
func (p Project) Read(reader manifests.Reader, paths []string) (items []Item, err error) {
	for _, path := range paths {
		files, err := filesAt(path)
		if err != nil {
			return nil, err
		}

		before := len(items)
		for _, file := range files {
			found, err := p.readFile(reader, file)
			if err != nil {
				return nil, err
			}
			items = append(items, found...)
		}
		if len(items) == before {
			return nil, holdsNothing(path)
		}
	}
	return items, nil
}

// Stream is Read for standard input, whose items it visits as they arrive.
func (p Project) Stream(reader manifests.Reader, visit func(Item) error) error {
	isEmpty := true
	for document, err := range reader.Stream() {
		if err != nil {
			return err
		}
		items, err := p.items(document)
		if err != nil {
			return fmt.Errorf("%s: %w", document.Source, err)
		}
		for _, item := range items {
			isEmpty = false
			if err := visit(item); err != nil {
				return err
			}
		}
	}
	if isEmpty {
		return holdsNothing("stdin")
	}
	return nil
}

func holdsNothing(source string) error {
	return fmt.Errorf("%s holds no saved call, review or object", source)
}

func filesAt(path string) ([]string, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() && !manifests.IsChart(path) {
		return manifests.FilesIn(path)
	}
	return []string{path}, nil
}

func (p Project) readFile(reader manifests.Reader, file string) (items []Item, err error) {
	documents, err := reader.Documents(file)
	if err != nil {
		return nil, err
	}
	for _, document := range documents {
		found, err := p.items(document)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		items = append(items, found...)
	}
	return items, nil
}

func (p Project) items(document manifests.Object) ([]Item, error) {
	var head struct{ Event string }
	_ = json.Unmarshal(document.JSON, &head) // without an event it is something else
	switch {
	case head.Event == "call":
		return p.fromSavedCall(document)
	case head.Event != "": // another line of -o json
		return nil, nil
	case isKustomization(document): // config/samples has one
		return nil, nil
	case document.Kind == "AdmissionReview" || document.Kind == "ConversionReview":
		return p.fromReview(document)
	case document.Kind == "" || document.APIVersion == "":
		return nil, errors.New("it is no saved call or review, and as an object it lacks apiVersion or kind")
	}
	return p.fromObject(document)
}

// isKustomization also knows one without a kind.
func isKustomization(document manifests.Object) bool {
	if document.Kind != "" {
		return document.Kind == "Kustomization"
	}
	return jsondoc.Get[jsondoc.List](jsondoc.Parse(document.JSON), "resources") != nil
}

func (p Project) fromSavedCall(document manifests.Object) ([]Item, error) {
	call, err := records.ParseCall(document.JSON)
	if err != nil {
		return nil, err
	}

	item := FromCall(document.Source, call)
	item.Fixture = document.JSON
	item.Request.Hook.Path = cmp.Or(p.Path, call.Path)
	_, err = webhook.ParseReview(item.Request.Envelope())
	return []Item{item}, err
}

func (p Project) fromReview(document manifests.Object) ([]Item, error) {
	review, err := webhook.ParseReview(document.JSON)
	if err != nil {
		return nil, err
	}
	version := cmp.Or(review.APIVersion, admissionReview)
	if document.Kind == "ConversionReview" {
		hook := proxy.Hook{Type: proxy.Conversion, Name: "converter", Path: cmp.Or(p.Path, "/convert")}
		return itemsFor(document, version, review.Raw, hook), nil
	}

	resource := p.resourceOf(schema.GroupVersionKind(review.ObjectKind), review.Namespace != "")
	resource.Subresource = review.SubResource
	hooks, err := p.hooks(resource, admissionv1.OperationType(review.Operation))
	return itemsFor(document, version, review.Raw, hooks...), err
}

// itemsFor sends the same request to each of the hooks.
func itemsFor(document manifests.Object, version string, request []byte, hooks ...proxy.Hook) (items []Item) {
	for _, hook := range hooks {
		items = append(items, Item{Name: document.Source, Request: Request{Hook: hook, Review: version, Body: request}})
	}
	return items
}

func (p Project) resourceOf(kind schema.GroupVersionKind, namespaced bool) kube.Resource {
	if resource, ok := kube.BuiltIn().With(p.Input.CRDs).ForKind(kind); ok {
		return resource
	}
	guess, _ := meta.UnsafeGuessKindToResource(kind)
	return kube.Resource{GroupVersionResource: guess, Kind: kind, Namespaced: namespaced}
}

// CRD is the project's definition of a kind, or nil.
func (p Project) CRD(kind schema.GroupKind) *webhook.CRD {
	for i, crd := range p.Input.CRDs {
		if crd.Spec.Group == kind.Group && crd.Spec.Names.Kind == kind.Kind {
			return &p.Input.CRDs[i]
		}
	}
	return nil
}

// fromObject builds the review of a create, and of a conversion to each other version.
func (p Project) fromObject(document manifests.Object) ([]Item, error) {
	resource := p.resourceOf(document.GroupVersionKind(), true)
	object := jsondoc.Parse(document.WithTypeMeta())
	namespace := ""
	if metadata := jsondoc.Get[jsondoc.Object](object, "metadata"); resource.Namespaced && metadata != nil {
		namespace = cmp.Or(document.Namespace, metav1.NamespaceDefault)
		metadata["namespace"] = namespace
	}

	conversions := p.conversions(document, object)
	if len(conversions) > 0 && p.Path != "" {
		return conversions, nil
	}
	hooks, err := p.hooks(resource, admissionv1.Create)
	if err != nil && len(conversions) == 0 {
		return nil, err
	}
	write := Write{
		Resource:  resource,
		Namespace: namespace,
		Name:      document.Name,
		User:      authenticationv1.UserInfo{Username: "whdev", Groups: []string{"system:authenticated"}},
		Object:    jsondoc.Encode(object),
	}
	storedUID := ""
	if jsondoc.Get[string](object, "metadata", "resourceVersion") != "" {
		storedUID = jsondoc.Get[string](object, "metadata", "uid")
	}
	if storedUID != "" {
		write.Object = AsNew(jsondoc.FieldsOf(write.Object), resource).Encode()
	}
	var items []Item
	for _, hook := range hooks {
		request := Request{Hook: hook, Review: p.reviewVersionOf(hook), Body: write.Body()}
		items = append(items, Item{Name: document.Source, Request: request, StoredUID: storedUID})
	}
	return append(items, conversions...), nil
}

// reviewVersionOf is what the API server would send to a webhook, if it is one of the project's.
func (p Project) reviewVersionOf(hook proxy.Hook) string {
	for _, c := range p.Input.Configurations {
		for _, w := range c.Webhooks {
			if c.Name == hook.Configuration && w.Name == hook.Name {
				return ReviewVersion(&w)
			}
		}
	}
	return admissionReview
}

func (p Project) conversions(document manifests.Object, object jsondoc.Value) (items []Item) {
	crd := p.CRD(document.GroupVersionKind().GroupKind())
	if crd == nil {
		return nil
	}
	clientConfig, converts := webhook.ConversionClientConfig(crd)
	userWantsAnother := p.Path != "" && p.Path != webhook.Path(clientConfig)
	if !converts || userWantsAnother {
		return nil
	}

	for _, version := range crd.Spec.Versions {
		if to := crd.Spec.Group + "/" + version.Name; to != document.APIVersion {
			items = append(items, Item{Name: document.Source, Request: Conversion(crd, to, jsondoc.Encode(object))})
		}
	}
	return items
}

// hooks are the webhook at the user's path, or else those that would get the request.
func (p Project) hooks(resource kube.Resource, operation admissionv1.OperationType) (hooks []proxy.Hook, err error) {
	for _, c := range p.Input.Configurations {
		for _, w := range c.Webhooks {
			if match.Matches(w.Rules, resource, operation) {
				hooks = append(hooks, webhook.HookOf(&c, &w))
			}
		}
	}
	kind := resource.Kind.Kind
	if p.Path != "" {
		return p.hookAtPath(hooks, kind)
	}

	if len(hooks) == 0 {
		hooks = p.Recorded(kind)
	}
	if len(hooks) == 0 {
		return nil, fmt.Errorf("no webhook for a %s is known here; say where to send it with --path, "+
			"as in --path /mutate", kind)
	}
	return hooks, nil
}

// hookAtPath guesses the webhook's type from the user's path, unless it is a known one's.
func (p Project) hookAtPath(known []proxy.Hook, kind string) ([]proxy.Hook, error) {
	if at := slices.IndexFunc(known, func(hook proxy.Hook) bool { return hook.Path == p.Path }); at >= 0 {
		return known[at : at+1], nil
	}
	if strings.Contains(p.Path, "conver") {
		return nil, fmt.Errorf("to convert a %s, whdev needs its versions; name its CRD with --webhooks FILE, "+
			"or give a recorded conversion", kind)
	}

	hook := proxy.Hook{Type: proxy.Mutating, Name: p.Path, Path: p.Path}
	if strings.Contains(p.Path, "validat") {
		hook.Type = proxy.Validating
	}
	return []proxy.Hook{hook}, nil
}
