package undo

import (
	"context"
	"fmt"
	"net/http"
	"slices"
)

const (
	// ClaimPrefix and a tag make the annotation by which a run claims a scope
	// on an installed configuration, and the name of its exclusion there.
	ClaimPrefix = "whdev.dev/intercept-"
	// TwinFinalizer keeps a twin in force until its exclusion is gone, even if
	// someone deletes it.
	TwinFinalizer = "whdev.dev/remove-exclusion-first"
)

// Intercept is an installed configuration that excludes the run's scope, and
// the twin that takes those requests.
type Intercept struct {
	Original Ref    `json:"original"`
	Twin     string `json:"twin"`
}

// TwinRef names the twin.
func (i Intercept) TwinRef() Ref { return Ref{i.Original.Resource, i.Twin} }

type configuration struct {
	Metadata metadata
	Webhooks []struct {
		MatchConditions []struct{ Name string }
	}
}

// end removes the exclusion and then the twin. The claim goes in the same
// write as the exclusion, and an exclusion is only ever added to a version
// that has the claim, so a write still in flight cannot bring it back.
func (i Intercept) end(ctx context.Context, api API, tag string) error {
	claim := ClaimPrefix + tag
	err := Edit(ctx, api, i.Original.Path(), func(c *configuration) (ops []Op, _ error) {
		if _, ok := c.Metadata.Annotations[claim]; ok {
			ops = append(ops, Remove(AnnotationPath(claim)))
		}
		for w, webhook := range c.Webhooks {
			for m, condition := range webhook.MatchConditions {
				if condition.Name == claim {
					ops = append(ops, Remove(fmt.Sprintf("/webhooks/%d/matchConditions/%d", w, m)))
				}
			}
		}
		return ops, nil
	})
	if err != nil && !HasCode(err, http.StatusNotFound) {
		return fmt.Errorf("removing the exclusion from %s: %w", i.Original.Name, err)
	}
	err = Edit(ctx, api, i.TwinRef().Path(), func(c *configuration) ([]Op, error) {
		at := slices.Index(c.Metadata.Finalizers, TwinFinalizer)
		if at < 0 || TagIn(c.Metadata.Labels) != tag {
			return nil, nil
		}
		return []Op{Remove(fmt.Sprintf("/metadata/finalizers/%d", at))}, nil
	})
	if err != nil && !HasCode(err, http.StatusNotFound) {
		return fmt.Errorf("releasing %s: %w", i.Twin, err)
	}
	return api.deleteOwned(ctx, i.TwinRef().Path(), tag)
}
