package followup

import (
	"cmp"
	"context"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/match"
	"github.com/whdev/whdev/proxy"
)

type reason struct{ cause, fix string }

// explainLoss gives one finding for each likely cause.
func explainLoss(ctx context.Context, client *kube.Client, hook proxy.Hook, report analyze.Report, lost []jsondoc.Change) (all []findings.Finding) {
	review := report.Review
	var version *apiextensionsv1.CustomResourceDefinitionVersion
	if crd, err := kube.Get[webhook.CRD](ctx, client, names.CRDsPath+"/"+review.Resource.Resource+"."+review.Resource.Group); err == nil {
		if at := slices.IndexFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == review.Resource.Version }); at >= 0 {
			version = &crd.Spec.Versions[at]
		}
	}
	later := laterWebhooks(ctx, client, hook, review)
	var reasons []reason
	fields := map[reason][]string{}
	for _, change := range lost {
		why := reasonFor(change.Path, review, version, later)
		if fields[why] == nil {
			reasons = append(reasons, why)
		}
		fields[why] = append(fields[why], change.Path.String())
	}
	for _, why := range reasons {
		all = append(all, findings.New(findings.Error, findings.PatchDiscardedByServer, "the patch set %s, and the stored object does not have that", words.List(fields[why])).
			Because("%s", why.cause).Try("%s", why.fix))
		if strings.HasPrefix(why.cause, "a later webhook") {
			all = append(all, findings.New(findings.Advice, findings.MutationOrder, "mutating webhooks run in the order of their configurations' names, and the last one wins").
				Try("set reinvocationPolicy: IfNeeded, or give the configuration a name that sorts later"))
		}
	}
	return all
}

func reasonFor(path jsondoc.Path, review *webhook.Review, version *apiextensionsv1.CustomResourceDefinitionVersion, later []string) reason {
	hasStatus := version == nil || version.Subresources != nil && version.Subresources.Status != nil
	switch {
	case review.SubResource == "" && path.Under("status") && hasStatus:
		return reason{"status is a subresource, and a write to the main resource ignores it", "set status from a controller, or match " + review.Resource.Resource + "/status"}
	case review.SubResource == "status" && !path.Under("status"):
		return reason{"a write to the status subresource changes nothing else", "make this change on a write to the main resource"}
	case version != nil && version.Schema != nil && !path.Under("metadata") && isPruned(version.Schema.OpenAPIV3Schema, path):
		return reason{"schema pruning: the installed CRD has no such field in " + version.Name, "add the field to the CRD and apply it (make install)"}
	case path.Under("metadata") && len(path) > 1 && !slices.Contains([]string{"labels", "annotations", "finalizers", "ownerReferences", "name", "generateName"}, path[1]):
		return reason{"metadata." + path[1] + " is an unknown field, or one that the server sets", "keep data of your own in labels or annotations"}
	case len(later) > 0:
		return reason{"a later webhook has most likely removed it: " + words.List(later), "watch that webhook with whdev up --tap CONFIGURATION; one that adds a whole map replaces what was in it"}
	}
	return reason{"the server itself dropped or reset it: no later webhook matches, and the field may be unknown to this version or behind a feature gate",
		"try writing the field by hand with kubectl apply --dry-run=server"}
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
			return !*cmp.Or(schema.XPreserveUnknownFields, new(false)) && schema.AdditionalProperties == nil && !schema.XEmbeddedResource
		}
	}
	return false
}

// laterWebhooks names the mutating webhooks whose rules match the request after this one.
func laterWebhooks(ctx context.Context, client *kube.Client, hook proxy.Hook, review *webhook.Review) (later []string) {
	installed, _ := inventory.Configurations(ctx, client) // without them, none is blamed
	passed := false
	for _, c := range installed {
		ours := names.GenerationIn(c.Labels) != "" && c.Name == names.CopyName(hook.Configuration, names.GenerationIn(c.Labels))
		for _, wh := range c.Webhooks {
			if ours && wh.Name == hook.Name {
				passed = true
			} else if passed && c.Mutating() && match.Matches(wh.Rules, resourceOf(review), admissionv1.OperationType(review.Operation)) {
				later = append(later, wh.Name+" in "+c.Name)
			}
		}
	}
	return later
}
