// Package undo removes what a run put in a cluster and reverses its edits. "whdev up", its
// watchdog, the relay and "whdev down" all run this same code, any number of times and at once.
// A Plan lists the work, and Execute does it.
//
// To add a kind of step:
//
//  1. Give Plan a field for it, with omitempty. An earlier whdev ignores that field, and leaves the
//     object to the garbage collector. If that could harm a cluster, raise Version and still read 1.
//  2. Carry the field in Plan.With, and check its names in Plan.Own.
//  3. Undo it in Plan.Revert, with deleteOwned for an object of the run's.
//  4. Grant that to the relay in owner/rules.go, and read the rule back in Plan.add.
//
// It imports only the standard library, because the relay does.
package undo

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/whdev/whdev/internal/kube/names"
)

// Version is the version of every record that whdev keeps in a cluster.
const Version = 1

// ErrLaterVersion reports a record that this whdev must leave alone.
var ErrLaterVersion = errors.New("use a newer whdev")

// Plan lists what must be undone. It is written to the cluster before the
// changes that it lists are made. Its JSON is a stored format.
type Plan struct {
	Version int `json:"version"`
	// Generation is in the name and the labels of each of the plan's objects.
	Generation string `json:"tag"`
	// Intercepts are installed configurations to restore, each with a copy to delete.
	Intercepts []Intercept `json:"intercepts,omitempty"`
	// Configurations are the copies and probes to delete.
	Configurations []names.Ref `json:"configurations,omitempty"`
	// CRDs are those whose conversion to restore.
	CRDs []string `json:"crds,omitempty"`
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

func checkVersion(version int) error {
	switch {
	case version > Version:
		return fmt.Errorf("the undo record has version %d and this whdev reads version %d; %w",
			version, Version, ErrLaterVersion)
	case version < Version:
		return errors.New("the undo record is damaged: it has no version")
	}
	return nil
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

// Own returns the part of the plan that a run could have written, and names the rest.
//
// Anyone who may create a ClusterRole can write a plan, so a plan only says where to look.
// An object is touched only if it has the run's generation both in its name, which is
// checked here, and in its labels, which are checked before each write.
func (p Plan) Own() (own Plan, foreign []string) {
	own = Plan{Version: p.Version, Generation: p.Generation}
	for _, intercept := range p.Intercepts {
		isItsCopy := intercept.Copy == names.CopyName(intercept.Original.Name, p.Generation)
		if intercept.Original.IsConfiguration() && isItsCopy {
			own.Intercepts = append(own.Intercepts, intercept)
		} else {
			foreign = append(foreign, intercept.CopyRef().String())
		}
	}
	for _, ref := range p.Configurations {
		if ref.IsConfiguration() && ref.IsNamedFor(p.Generation) {
			own.Configurations = append(own.Configurations, ref)
		} else {
			foreign = append(foreign, ref.String())
		}
	}
	for _, name := range p.CRDs {
		if names.IsObjectName(name) {
			own.CRDs = append(own.CRDs, name)
		} else {
			foreign = append(foreign, "crd/"+name)
		}
	}
	return own, foreign
}
