// Package undo removes what a run put in a cluster and reverses its edits.
// "whdev up", its guard, the relay and "whdev down" all run this same code,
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
	"sync"
	"time"
)

// Version is the version of every record that whdev keeps in a cluster.
const Version = 1

const (
	// NamePrefix starts the name of a run's anchor, namespace and relay.
	NamePrefix = "whdev-run-"
	// PlanAnnotation holds a Plan: the whole of it on the anchor, and its own
	// part on a twin.
	PlanAnnotation = "whdev.dev/undo"

	// AnchorsPath is where the API serves anchors.
	AnchorsPath = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
	// CRDsPath is where the API serves CustomResourceDefinitions.
	CRDsPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
)

// Plan lists what must be undone. It is written to the cluster before the
// changes that it lists are made.
type Plan struct {
	Version int `json:"version"`
	// Tag is in the name of every object of this registration of a run.
	Tag            string      `json:"tag"`
	Intercepts     []Intercept `json:"intercepts,omitempty"`
	Configurations []Ref       `json:"configurations,omitempty"`
	CRDs           []string    `json:"crds,omitempty"`
}

// Ref names a webhook configuration.
type Ref struct {
	// Resource is mutatingwebhookconfigurations or validatingwebhookconfigurations.
	Resource string `json:"resource"`
	Name     string `json:"name"`
}

// Path is where the API serves the configuration, or all of them without a Name.
func (r Ref) Path() string {
	path := "/apis/admissionregistration.k8s.io/v1/" + r.Resource
	if r.Name == "" {
		return path
	}
	return path + "/" + r.Name
}

// String names the configuration as kubectl does.
func (r Ref) String() string { return r.Resource + "/" + r.Name }

// AnchorName is the name of the ClusterRole that owns the run's objects.
func (p Plan) AnchorName() string { return NamePrefix + p.Tag }

// Parse reads a stored Plan.
func Parse(stored string) (Plan, error) {
	var plan Plan
	if err := json.Unmarshal([]byte(stored), &plan); err != nil {
		return Plan{}, fmt.Errorf("the %s annotation is damaged: %w", PlanAnnotation, err)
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

type anchor struct {
	Metadata metadata
	Rules    []struct{ Resources, ResourceNames []string }
}

// Load reads the plan from the anchor with the given tag. Where that plan is
// damaged or another run's, it makes one from the anchor's rules.
func Load(ctx context.Context, api API, tag string) (Plan, error) {
	if !IsTag(tag) {
		return Plan{}, fmt.Errorf("%q names no run of whdev", tag)
	}
	stored, err := get[anchor](ctx, api, AnchorsPath+"/"+NamePrefix+tag)
	if err != nil {
		return Plan{}, err
	}
	plan, err := Parse(stored.Metadata.Annotations[PlanAnnotation])
	if errors.Is(err, ErrLaterVersion) {
		return Plan{}, err
	}
	if isSound := err == nil && plan.Tag == tag; isSound {
		return plan, nil
	}
	return stored.planFromRules(tag), nil
}

// planFromRules relies on the relay's permissions naming every object of the plan.
func (a anchor) planFromRules(tag string) Plan {
	plan := Plan{Version: Version, Tag: tag}
	for _, rule := range a.Rules {
		for _, resource := range rule.Resources {
			for _, name := range rule.ResourceNames {
				switch ref := (Ref{resource, name}); {
				case resource == "customresourcedefinitions":
					plan.CRDs = append(plan.CRDs, name)
				case !ref.isConfiguration():
				case ref.isNamedFor(tag):
					plan.Configurations = append(plan.Configurations, ref)
				default:
					plan.Intercepts = append(plan.Intercepts, Intercept{ref, CopyName(name, tag)})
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

// Carry does a step of the plan with the given tag, unless its anchor is gone.
func Carry(ctx context.Context, api API, tag string, step func(Plan, context.Context, API) error) error {
	plan, err := Load(ctx, api, tag)
	if HasCode(err, http.StatusNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return step(plan, ctx, api)
}

// Execute undoes everything. The anchor goes last, and only if all else went,
// because it holds the plan and the relay's rights.
func (p Plan) Execute(ctx context.Context, api API) error {
	if err := p.Revert(ctx, api); err != nil {
		return err
	}
	return api.deleteOwned(ctx, AnchorsPath+"/"+p.AnchorName(), p.Tag)
}

// Revert takes the run out of the path of every request, and leaves its
// anchor. CRDs come after configurations, which could block their edit. What
// the plan names and is not the run's own stays as it is.
func (p Plan) Revert(ctx context.Context, api API) error {
	if !IsTag(p.Tag) {
		return fmt.Errorf("%q names no run of whdev", p.Tag)
	}
	own, _ := p.Own()
	return errors.Join(
		each(own.Intercepts, func(i Intercept) error { return i.end(ctx, api, p.Tag) }),
		each(own.Configurations, func(r Ref) error { return api.deleteOwned(ctx, r.Path(), p.Tag) }),
		each(own.CRDs, func(name string) error { return restoreCRD(ctx, api, name, p.Tag) }),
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

func each[T any](items []T, do func(T) error) error {
	errs := make([]error, len(items))
	slots := make(chan struct{}, 16)
	var all sync.WaitGroup
	for i, item := range items {
		slots <- struct{}{}
		all.Go(func() {
			errs[i] = do(item)
			<-slots
		})
	}
	all.Wait()
	return errors.Join(errs...)
}
