package undo

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/whdev/whdev/internal/base/parallel"
	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
)

// Execute loads a generation's plan and executes it. Without the owner ClusterRole there is nothing to do.
func Execute(ctx context.Context, api rawclient.API, generation string) error {
	plan, err := Load(ctx, api, generation)
	if err != nil {
		return rawclient.IgnoreNotFound(err)
	}
	return plan.Execute(ctx, api)
}

// Revert loads a generation's plan and reverts it. Without the owner ClusterRole there is nothing to do.
func Revert(ctx context.Context, api rawclient.API, generation string) error {
	plan, err := Load(ctx, api, generation)
	if err != nil {
		return rawclient.IgnoreNotFound(err)
	}
	return plan.Revert(ctx, api)
}

// Execute undoes everything. The owner ClusterRole goes last, and only if all else went,
// because it holds the plan and the relay's permissions.
func (p Plan) Execute(ctx context.Context, api rawclient.API) error {
	if err := p.Revert(ctx, api); err != nil {
		return err
	}
	return deleteOwned(ctx, api, ownerPath(p.Generation), p.Generation)
}

// Revert takes the run out of the path of every request, and leaves its owner ClusterRole.
// What the plan names and is not the run's own stays as it is.
func (p Plan) Revert(ctx context.Context, api rawclient.API) error {
	if err := checkGeneration(p.Generation); err != nil {
		return err
	}
	own, _ := p.Own()
	interceptsErr := parallel.Each(own.Intercepts, func(intercept Intercept) error {
		return intercept.end(ctx, api, p.Generation)
	})
	configurationsErr := parallel.Each(own.Configurations, func(ref names.Ref) error {
		return deleteOwned(ctx, api, ref.Path(), p.Generation)
	})
	// CRDs come last, since one of the run's fail-closed webhooks could block their edit.
	crdsErr := parallel.Each(own.CRDs, func(name string) error {
		return restoreCRD(ctx, api, name, p.Generation)
	})
	return errors.Join(interceptsErr, configurationsErr, crdsErr)
}

// deleteOwned deletes the object at path if it has the generation's labels.
func deleteOwned(ctx context.Context, api rawclient.API, path, generation string) error {
	stored, err := rawclient.Get[rawclient.Object](ctx, api, path)
	if err == nil && names.GenerationIn(stored.Metadata.Labels) == generation {
		err = rawclient.Delete(ctx, api, path, stored.Metadata.UID)
	}
	if rawclient.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s: %w", path, err)
	}
	return nil
}

// Retry calls try until it succeeds or ctx ends, and returns its last error.
func Retry(ctx context.Context, pause time.Duration, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		if timeouts.Sleep(ctx, pause) != nil {
			return err
		}
	}
}
