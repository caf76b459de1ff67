package followup

import (
	"context"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/match"
	"github.com/whdev/whdev/proxy"
)

// reason is why a part of a patch was not stored.
type reason struct {
	cause, fix string
	// byLaterWebhook says that the order of the webhooks is to blame.
	byLaterWebhook bool
}

// suspects are what could have taken a change out of a request.
type suspects struct {
	review *webhook.Review
	// crdVersion is nil for a built-in kind.
	crdVersion    *apiextensionsv1.CustomResourceDefinitionVersion
	laterWebhooks []string
}

func readSuspects(ctx context.Context, client *kube.Client, hook proxy.Hook, review *webhook.Review) suspects {
	s := suspects{review: review}
	crdName := review.Resource.Resource + "." + review.Resource.Group
	if crd, err := kube.Get[webhook.CRD](ctx, client, names.CRDPath(crdName)); err == nil {
		for _, version := range crd.Spec.Versions {
			if version.Name == review.Resource.Version {
				s.crdVersion = &version
			}
		}
	}

	installed, _ := inventory.Configurations(ctx, client) // without them, none is blamed
	s.laterWebhooks = laterWebhooks(installed, hook, review)
	return s
}

// explain gives one finding for each likely cause.
func (s suspects) explain(lost []jsondoc.Change) (all []findings.Finding) {
	var reasons []reason
	fields := map[reason][]string{}
	for _, change := range lost {
		why := s.reasonFor(change.Path)
		if fields[why] == nil {
			reasons = append(reasons, why)
		}
		fields[why] = append(fields[why], change.Path.String())
	}

	for _, why := range reasons {
		all = append(all, findings.New(findings.Error, findings.PatchDiscardedByServer,
			"the patch set %s, and the stored object does not have that", words.List(fields[why])).
			Because("%s", why.cause).
			Try("%s", why.fix))
		if why.byLaterWebhook {
			all = append(all, findings.New(findings.Advice, findings.MutationOrder,
				"mutating webhooks run in the order of their configurations' names, and the last one wins").
				Try("set reinvocationPolicy: IfNeeded, or give the configuration a name that sorts later"))
		}
	}
	return all
}

func (s suspects) reasonFor(path jsondoc.Path) reason {
	subresource := s.review.SubResource
	switch {
	case subresource == "" && path.Under("status") && s.hasStatusSubresource():
		return reason{
			cause: "status is a subresource, and a write to the main resource ignores it",
			fix:   "set status from a controller, or match " + s.review.Resource.Resource + "/status",
		}
	case subresource == "status" && !path.Under("status"):
		return reason{
			cause: "a write to the status subresource changes nothing else",
			fix:   "make this change on a write to the main resource",
		}
	case s.schemaPrunes(path):
		return reason{
			cause: "schema pruning: the installed CRD has no such field in " + s.crdVersion.Name,
			fix:   "add the field to the CRD and apply it (make install)",
		}
	case isServersMetadata(path):
		return reason{
			cause: "metadata." + path[1] + " is an unknown field, or one that the server sets",
			fix:   "keep data of your own in labels or annotations",
		}
	case len(s.laterWebhooks) > 0:
		return reason{
			cause: "a later webhook has most likely removed it: " + words.List(s.laterWebhooks),
			fix: "watch that webhook with whdev up --tap CONFIGURATION; " +
				"one that adds a whole map replaces what was in it",
			byLaterWebhook: true,
		}
	}
	return reason{
		cause: "the server itself dropped or reset it: no later webhook matches, " +
			"and the field may be unknown to this version or behind a feature gate",
		fix: "try writing the field by hand with kubectl apply --dry-run=server",
	}
}

func (s suspects) hasStatusSubresource() bool {
	if s.crdVersion == nil {
		return true
	}
	return s.crdVersion.Subresources != nil && s.crdVersion.Subresources.Status != nil
}

func (s suspects) schemaPrunes(path jsondoc.Path) bool {
	hasSchema := s.crdVersion != nil && s.crdVersion.Schema != nil
	return hasSchema && !path.Under("metadata") && isPruned(s.crdVersion.Schema.OpenAPIV3Schema, path)
}

func isServersMetadata(path jsondoc.Path) bool {
	writable := []string{"labels", "annotations", "finalizers", "ownerReferences", "name", "generateName"}
	return len(path) > 1 && path[0] == "metadata" && !slices.Contains(writable, path[1])
}

// isPruned follows a path through a structural schema.
func isPruned(schema *apiextensionsv1.JSONSchemaProps, path jsondoc.Path) bool {
	for _, step := range path {
		property, named := schema.Properties[step]
		switch {
		case named:
			schema = &property
		case schema.Items != nil && schema.Items.Schema != nil:
			schema = schema.Items.Schema
		case schema.AdditionalProperties != nil && schema.AdditionalProperties.Schema != nil:
			schema = schema.AdditionalProperties.Schema
		default:
			preservesUnknown := schema.XPreserveUnknownFields != nil && *schema.XPreserveUnknownFields
			return !preservesUnknown && schema.AdditionalProperties == nil && !schema.XEmbeddedResource
		}
	}
	return false
}

// laterWebhooks names the mutating webhooks whose rules match the request after this one.
func laterWebhooks(installed []webhook.Configuration, hook proxy.Hook, review *webhook.Review) (later []string) {
	resource := resourceOf(review)
	operation := admissionv1.OperationType(review.Operation)
	passedOurs := false
	for _, c := range installed {
		generation := names.GenerationIn(c.Labels)
		isOurs := generation != "" && c.Name == names.CopyName(hook.Configuration, generation)
		for _, w := range c.Webhooks {
			if isOurs && w.Name == hook.Name {
				passedOurs = true
			} else if passedOurs && c.Mutating() && match.Matches(w.Rules, resource, operation) {
				later = append(later, w.Name+" in "+c.Name)
			}
		}
	}
	return later
}
