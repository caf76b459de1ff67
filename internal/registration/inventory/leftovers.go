package inventory

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
)

// plansFromObjects works out each generation's undo plan from the objects and edits themselves,
// for when its owner ClusterRole is gone or does not list them.
func plansFromObjects(
	configurations []webhook.Configuration,
	crds []metav1.PartialObjectMetadata,
) map[string]undo.Plan {
	plans := map[string]undo.Plan{}
	add := func(generation string, steps undo.Plan) {
		plans[generation] = plans[generation].With(steps)
	}
	for _, c := range configurations {
		generation := names.GenerationIn(c.Labels)
		if generation == "" {
			for _, claimant := range claimants(c) {
				add(claimant, undo.Plan{Intercepts: []undo.Intercept{undo.NewIntercept(c.Ref(), claimant)}})
			}
			continue
		}
		// A configuration with a run's labels is the run's only if it has the run's name too.
		if own, foreign := removalOf(c, generation).Own(); len(foreign) == 0 {
			add(generation, own)
		}
	}
	for _, crd := range crds {
		if redirect, err := undo.ParseRedirect(crd.Annotations[names.RedirectAnnotation]); err == nil {
			add(redirect.Generation, undo.Plan{CRDs: []string{crd.Name}})
		}
	}
	return plans
}

// claimants are the generations that have a claim or an exclusion on an installed configuration.
func claimants(installed webhook.Configuration) (generations []string) {
	claims := slices.Collect(maps.Keys(installed.Annotations))
	for _, entry := range installed.Webhooks {
		for _, condition := range entry.MatchConditions {
			claims = append(claims, condition.Name)
		}
	}
	for _, claim := range claims {
		generation, isClaim := strings.CutPrefix(claim, names.ClaimPrefix)
		if isClaim && names.IsGeneration(generation) {
			generations = append(generations, generation)
		}
	}
	return generations
}

// removalOf is the plan that removes one of a generation's configurations.
func removalOf(c webhook.Configuration, generation string) undo.Plan {
	isInterceptingCopy := slices.Contains(c.Finalizers, names.InterceptFinalizer)
	if !isInterceptingCopy {
		return undo.Plan{Generation: generation, Configurations: []names.Ref{c.Ref()}}
	}
	original := names.Ref{Resource: c.Ref().Resource, Name: originalName(c, generation)}
	return undo.Plan{Generation: generation, Intercepts: []undo.Intercept{{Original: original, Copy: c.Name}}}
}

// originalName names the installed configuration that an intercepting copy stands for. A long
// name is cut in the copy's own name, and whole in its annotation.
func originalName(intercepting webhook.Configuration, generation string) string {
	plan, err := undo.Parse(intercepting.Annotations[names.PlanAnnotation])
	if err == nil && len(plan.Intercepts) == 1 {
		whole := plan.Intercepts[0].Original.Name
		if names.CopyName(whole, generation) == intercepting.Name {
			return whole
		}
	}
	return strings.TrimSuffix(intercepting.Name, names.CopyName("", generation))
}
