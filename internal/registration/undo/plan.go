// Package undo removes what a run put in a cluster and reverses its edits.
// "whdev up", its watchdog, the relay and "whdev down" all run this same code,
// any number of times and at once. It imports only the standard library,
// because the relay does.
package undo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/whdev/whdev/internal/base/parallel"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
)

// Version is the version of every record that whdev keeps in a cluster.
const Version = 1

// Plan lists what must be undone. It is written to the cluster before the
// changes that it lists are made.
type Plan struct {
	Version int `json:"version"`
	// Generation is in the name of every object of this registration of a run.
	Generation     string      `json:"tag"`
	Intercepts     []Intercept `json:"intercepts,omitempty"`
	Configurations []names.Ref `json:"configurations,omitempty"`
	CRDs           []string    `json:"crds,omitempty"`
}

// OwnerName is the name of the ClusterRole that owns the run's objects.
func (p Plan) OwnerName() string { return names.RunPrefix + p.Generation }

// Parse reads a stored Plan.
func Parse(stored string) (Plan, error) {
	var plan Plan
	if err := json.Unmarshal([]byte(stored), &plan); err != nil {
		return Plan{}, fmt.Errorf("the %s annotation is damaged: %w", names.PlanAnnotation, err)
	}
	return plan, checkVersion(plan.Version)
}

// ErrLaterVersion reports a record that this whdev must leave alone.
var ErrLaterVersion = errors.New("use a newer whdev")

func checkVersion(version int) error {
	switch {
	case version > Version:
		return fmt.Errorf("the undo record has version %d and this whdev reads version %d; %w", version, Version, ErrLaterVersion)
	case version < Version:
		return errors.New("the undo record is damaged: it has no version")
	}
	return nil
}

type owner struct {
	Metadata rawclient.Metadata
	Rules    []struct{ Resources, ResourceNames []string }
}

// Load reads the plan from the owner ClusterRole with the given tag. Where that plan is
// damaged or another run's, it makes one from the owner ClusterRole's rules.
func Load(ctx context.Context, api rawclient.API, generation string) (Plan, error) {
	if !names.IsGeneration(generation) {
		return Plan{}, fmt.Errorf("%q names no run of whdev", generation)
	}
	stored, err := rawclient.Get[owner](ctx, api, names.ClusterRolesPath+"/"+names.RunPrefix+generation)
	if err != nil {
		return Plan{}, err
	}
	plan, err := Parse(stored.Metadata.Annotations[names.PlanAnnotation])
	if errors.Is(err, ErrLaterVersion) {
		return Plan{}, err
	}
	if isSound := err == nil && plan.Generation == generation; isSound {
		return plan, nil
	}
	return stored.planFromRules(generation), nil
}

// planFromRules relies on the relay's permissions naming every object of the plan.
func (a owner) planFromRules(generation string) Plan {
	plan := Plan{Version: Version, Generation: generation}
	for _, rule := range a.Rules {
		for _, resource := range rule.Resources {
			for _, name := range rule.ResourceNames {
				switch ref := (names.Ref{Resource: resource, Name: name}); {
				case resource == "customresourcedefinitions":
					plan.CRDs = append(plan.CRDs, name)
				case !ref.IsConfiguration():
				case ref.IsNamedFor(generation):
					plan.Configurations = append(plan.Configurations, ref)
				default:
					plan.Intercepts = append(plan.Intercepts, Intercept{ref, names.CopyName(name, generation)})
				}
			}
		}
	}
	return plan
}

// With returns the plan with the steps of another added.
func (p Plan) With(more Plan) Plan {
	p.Intercepts = union(p.Intercepts, more.Intercepts)
	p.Configurations = union(p.Configurations, more.Configurations)
	p.CRDs = union(p.CRDs, more.CRDs)
	return p
}

func union[T comparable](a, b []T) []T {
	added := slices.DeleteFunc(slices.Clone(b), func(item T) bool { return slices.Contains(a, item) })
	return slices.Concat(a, added)
}

// Carry does a step of the plan with the given tag, unless its owner ClusterRole is gone.
func Carry(ctx context.Context, api rawclient.API, generation string, step func(Plan, context.Context, rawclient.API) error) error {
	plan, err := Load(ctx, api, generation)
	if rawclient.HasCode(err, http.StatusNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return step(plan, ctx, api)
}

// Execute undoes everything. The owner ClusterRole goes last, and only if all else went,
// because it holds the plan and the relay's permissions.
func (p Plan) Execute(ctx context.Context, api rawclient.API) error {
	if err := p.Revert(ctx, api); err != nil {
		return err
	}
	return deleteOwned(ctx, api, names.ClusterRolesPath+"/"+p.OwnerName(), p.Generation)
}

// Revert takes the run out of the path of every request, and leaves its
// owner ClusterRole. CRDs come after configurations, which could block their edit. What
// the plan names and is not the run's own stays as it is.
func (p Plan) Revert(ctx context.Context, api rawclient.API) error {
	if !names.IsGeneration(p.Generation) {
		return fmt.Errorf("%q names no run of whdev", p.Generation)
	}
	own, _ := p.Own()
	return errors.Join(
		parallel.Each(own.Intercepts, func(i Intercept) error { return i.end(ctx, api, p.Generation) }),
		parallel.Each(own.Configurations, func(r names.Ref) error { return deleteOwned(ctx, api, r.Path(), p.Generation) }),
		parallel.Each(own.CRDs, func(name string) error { return restoreCRD(ctx, api, name, p.Generation) }),
	)
}

// Retry calls try until it succeeds or ctx ends, and returns its last error.
func Retry(ctx context.Context, pause time.Duration, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}
