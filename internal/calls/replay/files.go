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

// Read makes items of files and directories of saved calls, reviews and plain objects.
func (p Project) Read(reader manifests.Reader, paths []string) (items []Item, err error) {
	for _, path := range paths {
		files, before := []string{path}, len(items)
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			if files, err = manifests.FilesIn(path); err != nil {
				return nil, err
			}
		}
		for _, file := range files {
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
		}
		if len(items) == before {
			return nil, fmt.Errorf("%s holds no saved call, review or object", path)
		}
	}
	return items, nil
}

func (p Project) items(document manifests.Object) ([]Item, error) {
	var head struct{ Event string }
	_ = json.Unmarshal(document.JSON, &head) // without an event it is something else
	switch {
	case head.Event == "call":
		call, err := records.ParseCall(document.JSON)
		if err != nil {
			return nil, err
		}
		item := FromCall(document.Source, call)
		item.Fixture, item.Request.Hook.Path = true, cmp.Or(p.Path, call.Path)
		_, err = webhook.ParseReview(item.Request.Envelope())
		return []Item{item}, err
	case head.Event != "" || document.Kind == "Kustomization": // other lines of -o json, or config/samples
		return nil, nil
	case document.Kind == "AdmissionReview" || document.Kind == "ConversionReview":
		return p.fromReview(document)
	case document.Kind == "" && jsondoc.Get[jsondoc.List](jsondoc.Parse(document.JSON), "resources") != nil:
		return nil, nil
	case document.Kind == "" || document.APIVersion == "":
		return nil, errors.New("it is no saved call or review, and as an object it lacks apiVersion or kind")
	}
	return p.fromObject(document)
}

func (p Project) fromReview(document manifests.Object) (items []Item, err error) {
	review, err := webhook.ParseReview(document.JSON)
	if err != nil {
		return nil, err
	}
	hooks := []proxy.Hook{{Type: proxy.Conversion, Name: "converter", Path: cmp.Or(p.Path, "/convert")}}
	if document.Kind == "AdmissionReview" {
		resource := p.resourceOf(schema.GroupVersionKind(review.ObjectKind), review.Namespace != "")
		resource.Subresource = review.SubResource
		if hooks, err = p.hooks(resource, admissionv1.OperationType(review.Operation)); err != nil {
			return nil, err
		}
	}
	for _, hook := range hooks {
		items = append(items, Item{Name: document.Source, Request: Request{hook, cmp.Or(review.APIVersion, "admission.k8s.io/v1"), review.Raw}})
	}
	return items, nil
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
func (p Project) fromObject(document manifests.Object) (items []Item, err error) {
	resource, object := p.resourceOf(document.GroupVersionKind(), true), jsondoc.Parse(document.WithTypeMeta())
	request := jsondoc.Object{
		"operation": "CREATE", "name": document.Name, "object": object, "oldObject": nil, "dryRun": false,
		"kind": metav1.GroupVersionKind(resource.Kind), "resource": metav1.GroupVersionResource(resource.GroupVersionResource),
		"userInfo": jsondoc.Object{"username": "whdev", "groups": jsondoc.List{"system:authenticated"}},
		"options":  jsondoc.Object{"apiVersion": "meta.k8s.io/v1", "kind": "CreateOptions"},
	}
	request["requestKind"], request["requestResource"] = request["kind"], request["resource"]
	if metadata := jsondoc.Get[jsondoc.Object](object, "metadata"); resource.Namespaced && metadata != nil {
		request["namespace"] = cmp.Or(document.Namespace, metav1.NamespaceDefault)
		metadata["namespace"] = request["namespace"]
	}
	if items = p.conversions(document, object); len(items) > 0 && p.Path != "" {
		return items, nil
	}
	hooks, err := p.hooks(resource, admissionv1.Create)
	if err != nil && len(items) == 0 {
		return nil, err
	}
	for i, hook := range hooks {
		items = slices.Insert(items, i, Item{Name: document.Source, Request: Request{hook, "admission.k8s.io/v1", jsondoc.Encode(request)}})
	}
	return items, nil
}

func (p Project) conversions(document manifests.Object, object jsondoc.Value) (items []Item) {
	crd := p.CRD(document.GroupVersionKind().GroupKind())
	if crd == nil {
		return nil
	}
	clientConfig, ok := webhook.ConversionClientConfig(crd)
	hook := webhook.ConversionHook(crd.Name, webhook.Path(clientConfig))
	for _, version := range crd.Spec.Versions {
		if to := crd.Spec.Group + "/" + version.Name; ok && to != document.APIVersion && (p.Path == "" || p.Path == hook.Path) {
			body := jsondoc.Encode(jsondoc.Object{"desiredAPIVersion": to, "objects": jsondoc.List{object}})
			items = append(items, Item{Name: document.Source, Request: Request{hook, "apiextensions.k8s.io/v1", body}})
		}
	}
	return items
}

// hooks are the webhook at the user's path, or else those that would get the request.
func (p Project) hooks(resource kube.Resource, operation admissionv1.OperationType) (hooks []proxy.Hook, err error) {
	for _, c := range p.Input.Configurations {
		for _, wh := range c.Webhooks {
			if match.Matches(wh.Rules, resource, operation) {
				hooks = append(hooks, webhook.HookOf(&c, &wh))
			}
		}
	}
	if p.Path != "" {
		if at := slices.IndexFunc(hooks, func(hook proxy.Hook) bool { return hook.Path == p.Path }); at >= 0 {
			return hooks[at : at+1], nil
		}
		if strings.Contains(p.Path, "conver") {
			return nil, fmt.Errorf("to convert a %s, whdev needs its versions; name its CRD with --webhooks FILE, or give a recorded conversion", resource.Kind.Kind)
		}
		hook := proxy.Hook{Type: proxy.Mutating, Name: p.Path, Path: p.Path}
		if strings.Contains(p.Path, "validat") {
			hook.Type = proxy.Validating
		}
		return []proxy.Hook{hook}, nil
	}
	if len(hooks) == 0 {
		hooks = p.Recorded(resource.Kind.Kind)
	}
	if len(hooks) == 0 {
		return nil, fmt.Errorf("no webhook for a %s is known here; say where to send it with --path, as in --path /mutate", resource.Kind.Kind)
	}
	return hooks, nil
}
