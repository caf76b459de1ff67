package planner

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"go.uber.org/zap"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/inventory"
)

// Route is the way that the API server's calls take to this machine.
type Route string

// The routes.
const (
	// Auto takes the relay, unless the API server is on this machine and has no nodes.
	Auto Route = "auto"
	// Relay goes through a pod and a tunnel.
	Relay Route = "relay"
	// Direct has the API server dial this machine.
	Direct Route = "direct"
)

// ErrTapNeedsRelay refuses --tap on the direct route.
var ErrTapNeedsRelay = errors.New("--tap needs the relay route, as does --shadow, " +
	"since the relay is what passes calls on within the cluster")

// Facts are what planning needs to know of the cluster.
type Facts struct {
	User      string
	Discovery *kube.Discovery
	Inventory inventory.Inventory
	// Route is Relay or Direct.
	Route Route
	// Architecture is that of one node, which the relay's is likely to share.
	Architecture string
}

// Preflight asks everything at once, and changes nothing. It fails if the user lacks a permission.
func (p Planner) Preflight(ctx context.Context, request Request) (Facts, error) {
	var (
		facts           Facts
		needed, missing []kube.Permission
		questions       sync.WaitGroup

		userErr, clusterErr, permissionsErr, discoveryErr, inventoryErr error
	)
	questions.Go(func() {
		user, err := p.Client.WhoAmI(ctx)
		facts.User = user.Username
		userErr = err
	})
	questions.Go(func() { clusterErr = p.VerifyCluster(ctx, p.Client) })
	questions.Go(func() { facts.Discovery, discoveryErr = p.Client.Discover(ctx) })
	questions.Go(func() { facts.Inventory, inventoryErr = p.takeInventory(ctx) })
	questions.Go(func() {
		facts.Route, facts.Architecture, permissionsErr = p.chooseRoute(ctx, request)
		if permissionsErr != nil {
			return
		}
		needed = p.needsOf(ctx, request, facts.Route).permissions()
		missing, permissionsErr = p.Client.Missing(ctx, needed)
	})
	questions.Wait()

	// One cause fails several of the questions, so the one that names it best comes first.
	switch {
	case userErr != nil:
		return facts, userErr
	case len(missing) > 0:
		return facts, missingPermissions(facts.User, missing, needed)
	case clusterErr != nil:
		return facts, clusterErr
	}
	return facts, errors.Join(permissionsErr, discoveryErr, inventoryErr)
}

func (p Planner) takeInventory(ctx context.Context) (inventory.Inventory, error) {
	return inventory.Take(ctx, p.Client, p.Local, inventory.WithoutCRDs)
}

func (p Planner) chooseRoute(ctx context.Context, request Request) (_ Route, architecture string, _ error) {
	if p.Sandbox || p.Advertised {
		return Direct, "", nil
	}
	isLocal := p.Client.IsLoopback()
	if p.Route == Direct && !isLocal {
		return "", "", fmt.Errorf("the API server at %s is not on this machine; "+
			"say where it reaches this one with --advertise HOST, or use --route relay", p.Client.Address())
	}
	if p.Route != Direct {
		nodes := p.Client.SampleNodes(ctx)
		isBareAPIServer := isLocal && nodes.None
		if p.Route == Relay || !isBareAPIServer {
			return Relay, nodes.Architecture, nil
		}
	}
	if len(request.Watched()) > 0 {
		return "", "", ErrTapNeedsRelay
	}
	return Direct, "", nil
}

// RemoveDeadRuns removes the dead runs of the inventory, and this run's earlier generations.
// It returns the facts as they are afterwards.
func (p Planner) RemoveDeadRuns(ctx context.Context, facts Facts) (Facts, error) {
	removedAny := false
	for _, run := range facts.Inventory.Runs {
		isOurs := run.ID() == names.RunID(p.Generation)
		isAnotherLiveRun := run.Alive && !isOurs
		if run.Generation == p.Generation || isAnotherLiveRun {
			continue
		}
		run.Alive = false // an earlier generation is not to be marked as stopped
		_, err := run.Remove(ctx, p.Client, facts.User)
		p.Log.Info("removing a dead generation", zap.String("dead", run.Generation), zap.Error(err))
		if err != nil {
			p.Report.WarnOnce("%v; try whdev down", err)
			continue
		}
		removedAny = true
		if !isOurs {
			p.Report.Say("removed the dead run %s", run.ID())
		}
	}
	var err error
	if removedAny {
		facts.Inventory, err = p.takeInventory(ctx)
	}
	return facts, err
}
