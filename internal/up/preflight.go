package up

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// facts are what a session needs to know of its cluster.
type facts struct {
	user      string
	discovery *kube.Discovery
	survey    inventory.Inventory
	route     string
	// architecture is that of one node, which the relay's is likely to share.
	architecture string
}

// preflight asks everything at once, and changes nothing.
func (r *run) preflight(ctx context.Context, client *kube.Client, options Registered, input *manifests.Input) (facts, error) {
	var f facts
	var permissions, missing []kube.Permission
	var userErr, clusterErr, permissionsErr, discoveryErr, inventoryErr error
	var all sync.WaitGroup
	all.Go(func() {
		user, err := client.WhoAmI(ctx)
		f.user, userErr = user.Username, err
	})
	all.Go(func() { clusterErr = r.verifyCluster(ctx, client) })
	all.Go(func() { f.discovery, discoveryErr = client.Discover(ctx) })
	all.Go(func() { f.survey, inventoryErr = inventory.Take(ctx, client, r.dir, inventory.WithoutCRDs) })
	all.Go(func() {
		if f.route, f.architecture, permissionsErr = r.chooseRoute(ctx, client); permissionsErr != nil {
			return
		}
		permissions = r.permissions(ctx, client, options, input, f.route)
		missing, permissionsErr = client.Missing(ctx, permissions)
	})
	all.Wait()
	switch {
	case userErr != nil:
		return f, userErr
	case len(missing) > 0:
		return f, missingPermissions(f.user, missing, permissions)
	case clusterErr != nil:
		return f, clusterErr
	}
	return f, errors.Join(permissionsErr, discoveryErr, inventoryErr)
}

func (r *run) chooseRoute(ctx context.Context, client *kube.Client) (route, architecture string, err error) {
	route = r.Route
	if r.Sandbox || r.Advertise != "" {
		return Direct, "", nil
	}
	if route == Direct && !client.IsLoopback() {
		return "", "", fmt.Errorf("the API server at %s is not on this machine; say where it reaches this one with --advertise HOST, or use --route relay", client.Config.Host)
	}
	if route != Direct {
		nodes, err := kube.ListMetadata(ctx, client.Request(http.MethodGet, "/api/v1/nodes").Param("limit", "1"))
		if err == nil && len(nodes.Items) > 0 {
			architecture = nodes.Items[0].Labels[corev1.LabelArchStable]
		}
		// kcp has no such resource at all.
		if route = Relay; r.Route == Auto && client.IsLoopback() && (err == nil && len(nodes.Items) == 0 || apierrors.IsNotFound(err)) {
			route = Direct
		}
	}
	if route == Direct && len(r.Tap) > 0 {
		err = errTapNeedsRelay
	}
	return route, architecture, err
}

// verifyCluster binds the run to the first cluster that it meets, and refuses any other.
func (r *run) verifyCluster(ctx context.Context, client *kube.Client) (err error) {
	if r.pin.UID == "" {
		r.pin, err = client.Pin(ctx)
		return err
	}
	return r.pin.Verify(ctx, client)
}

// sweep removes dead runs, and what this run could not remove earlier.
func (r *run) sweep(ctx context.Context, client *kube.Client, f *facts, ownGeneration string) (err error) {
	swept := false
	for _, other := range f.survey.Runs {
		if other.Generation == ownGeneration || other.Alive && other.ID() != r.id {
			continue
		}
		other.Alive = false
		if _, err := other.Remove(ctx, client, f.user); err != nil {
			r.warnOnce("%v; try whdev down", err)
		} else if swept = true; other.ID() != r.id {
			r.console.Say("removed the dead run %s", other.ID())
		}
	}
	if swept {
		f.survey, err = inventory.Take(ctx, client, r.dir, inventory.WithoutCRDs)
	}
	return err
}
