package undo

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
)

// Whatever a cluster holds is input, and anyone who may create a ClusterRole
// can write a plan. So a plan only says where to look: an object is touched
// only if it carries the run's tag in its name and in its labels.

// Own returns the part of the plan that a run could have written, and names the rest.
func (p Plan) Own() (own Plan, foreign []string) {
	own = Plan{Version: p.Version, Generation: p.Generation}
	for _, intercept := range p.Intercepts {
		if intercept.Original.IsConfiguration() && intercept.Copy == names.CopyName(intercept.Original.Name, p.Generation) {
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

// deleteOwned deletes the object at path if it has the run's labels.
func deleteOwned(ctx context.Context, api rawclient.API, path, generation string) error {
	stored, err := rawclient.Get[struct{ Metadata rawclient.Metadata }](ctx, api, path)
	if err == nil && names.GenerationIn(stored.Metadata.Labels) == generation {
		// The precondition spares another object that has taken the name since.
		options, _ := json.Marshal(map[string]map[string]string{"preconditions": {"uid": stored.Metadata.UID}}) // plain data
		_, err = api.Do(ctx, http.MethodDelete, path, options)
	}
	if err != nil && !rawclient.HasCode(err, http.StatusNotFound) {
		return fmt.Errorf("deleting %s: %w", path, err)
	}
	return nil
}
