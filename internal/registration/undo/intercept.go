package undo

import (
	"context"
	"fmt"
	"net/http"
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

// CopyRef names the intercepting copy.
func (i Intercept) CopyRef() names.Ref { return names.Ref{Resource: i.Original.Resource, Name: i.Copy} }

type configuration struct {
	Metadata rawclient.Metadata
	Webhooks []struct {
		MatchConditions []struct{ Name string }
	}
}

// end removes the exclusion and then the intercepting copy. The claim goes in the same
// write as the exclusion, and an exclusion is only ever added to a version
// that has the claim, so a write still in flight cannot bring it back.
func (i Intercept) end(ctx context.Context, api rawclient.API, generation string) error {
	claim := names.ClaimPrefix + generation
	err := rawclient.Edit(ctx, api, i.Original.Path(), func(c *configuration) (ops []rawclient.Op, _ error) {
		if _, ok := c.Metadata.Annotations[claim]; ok {
			ops = append(ops, rawclient.Remove(rawclient.AnnotationPath(claim)))
		}
		for w, webhook := range c.Webhooks {
			for m, condition := range webhook.MatchConditions {
				if condition.Name == claim {
					ops = append(ops, rawclient.Remove(fmt.Sprintf("/webhooks/%d/matchConditions/%d", w, m)))
				}
			}
		}
		return ops, nil
	})
	if err != nil && !rawclient.HasCode(err, http.StatusNotFound) {
		return fmt.Errorf("removing the exclusion from %s: %w", i.Original.Name, err)
	}
	err = rawclient.Edit(ctx, api, i.CopyRef().Path(), func(c *configuration) ([]rawclient.Op, error) {
		at := slices.Index(c.Metadata.Finalizers, names.InterceptFinalizer)
		if at < 0 || names.GenerationIn(c.Metadata.Labels) != generation {
			return nil, nil
		}
		return []rawclient.Op{rawclient.Remove(fmt.Sprintf("/metadata/finalizers/%d", at))}, nil
	})
	if err != nil && !rawclient.HasCode(err, http.StatusNotFound) {
		return fmt.Errorf("releasing %s: %w", i.Copy, err)
	}
	return deleteOwned(ctx, api, i.CopyRef().Path(), generation)
}
