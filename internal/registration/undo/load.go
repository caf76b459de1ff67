package undo

import (
	"context"
	"errors"
	"fmt"

	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
)

// ownerRole is what undoing reads of a run's owner ClusterRole.
type ownerRole struct {
	Metadata rawclient.Metadata
	Rules    []policyRule
}

type policyRule struct{ Resources, ResourceNames []string }

// Load reads the plan from a generation's owner ClusterRole. Where that plan is
// damaged or another run's, it makes one from the ClusterRole's rules.
func Load(ctx context.Context, api rawclient.API, generation string) (Plan, error) {
	if err := checkGeneration(generation); err != nil {
		return Plan{}, err
	}
	owner, err := rawclient.Get[ownerRole](ctx, api, ownerPath(generation))
	if err != nil {
		return Plan{}, err
	}
	plan, err := Parse(owner.Metadata.Annotations[names.PlanAnnotation])
	if errors.Is(err, ErrLaterVersion) {
		return Plan{}, err
	}
	if isSound := err == nil && plan.Generation == generation; isSound {
		return plan, nil
	}
	return owner.planFromRules(generation), nil
}

func checkGeneration(generation string) error {
	if !names.IsGeneration(generation) {
		return fmt.Errorf("%q names no run of whdev", generation)
	}
	return nil
}

func ownerPath(generation string) string {
	return names.ClusterRolesPath + "/" + names.RunPrefix + generation
}

// planFromRules relies on the relay's permissions naming every object of the plan.
func (o ownerRole) planFromRules(generation string) Plan {
	plan := Plan{Version: Version, Generation: generation}
	for _, rule := range o.Rules {
		for _, resource := range rule.Resources {
			for _, name := range rule.ResourceNames {
				plan.add(names.Ref{Resource: resource, Name: name})
			}
		}
	}
	return plan
}

// add adds the step for an object that the relay has a permission on.
func (p *Plan) add(ref names.Ref) {
	switch {
	case ref.Resource == "customresourcedefinitions":
		p.CRDs = append(p.CRDs, ref.Name)
	case !ref.IsConfiguration(): // the owner ClusterRole itself
	case ref.IsNamedFor(p.Generation):
		p.Configurations = append(p.Configurations, ref)
	default:
		p.Intercepts = append(p.Intercepts, NewIntercept(ref, p.Generation))
	}
}
