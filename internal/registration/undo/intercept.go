package undo

import (
	"context"
	"fmt"
	"slices"

	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
)

// Intercept is an installed configuration that excludes the run's scope, and
// the intercepting copy that takes those requests.
type Intercept struct {
	Original names.Ref `json:"original"`
	Copy     string    `json:"twin"`
}

// NewIntercept is the step that ends a generation's intercept of an installed configuration.
func NewIntercept(original names.Ref, generation string) Intercept {
	return Intercept{Original: original, Copy: names.CopyName(original.Name, generation)}
}

// CopyRef names the intercepting copy.
func (i Intercept) CopyRef() names.Ref { return names.Ref{Resource: i.Original.Resource, Name: i.Copy} }

// configuration is what undoing reads of a webhook configuration.
type configuration struct {
	Metadata rawclient.Metadata
	Webhooks []struct {
		MatchConditions []struct{ Name string }
	}
}

// end removes the exclusion and then the intercepting copy, so that no request skips both.
func (i Intercept) end(ctx context.Context, api rawclient.API, generation string) error {
	err := rawclient.Edit(ctx, api, i.Original.Path(), func(original *configuration) ([]rawclient.Op, error) {
		return original.removeClaim(names.ClaimPrefix + generation), nil
	})
	if rawclient.IgnoreNotFound(err) != nil {
		return fmt.Errorf("removing the exclusion from %s: %w", i.Original.Name, err)
	}
	err = rawclient.Edit(ctx, api, i.CopyRef().Path(), func(intercepting *configuration) ([]rawclient.Op, error) {
		return intercepting.removeFinalizer(generation), nil
	})
	if rawclient.IgnoreNotFound(err) != nil {
		return fmt.Errorf("releasing %s: %w", i.Copy, err)
	}
	return deleteOwned(ctx, api, i.CopyRef().Path(), generation)
}

// removeClaim removes the claim and its exclusions in one write. An exclusion is only ever added
// to a version that has the claim, so a write that is still in flight cannot bring one back.
func (c *configuration) removeClaim(claim string) (ops []rawclient.Op) {
	if _, isClaimed := c.Metadata.Annotations[claim]; isClaimed {
		ops = append(ops, rawclient.Remove(rawclient.AnnotationPath(claim)))
	}
	for i, webhook := range c.Webhooks {
		for j, condition := range webhook.MatchConditions {
			if condition.Name == claim {
				ops = append(ops, rawclient.Remove(fmt.Sprintf("/webhooks/%d/matchConditions/%d", i, j)))
			}
		}
	}
	return ops
}

func (c *configuration) removeFinalizer(generation string) []rawclient.Op {
	at := slices.Index(c.Metadata.Finalizers, names.InterceptFinalizer)
	isOwn := names.GenerationIn(c.Metadata.Labels) == generation
	if at < 0 || !isOwn {
		return nil
	}
	return []rawclient.Op{rawclient.Remove(fmt.Sprintf("/metadata/finalizers/%d", at))}
}
