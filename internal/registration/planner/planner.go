// Package planner works out what a run should register, from the user's Request and from what the
// cluster holds. Preflight asks the cluster, RemoveDeadRuns clears the way, and Decide returns the
// registration.Desired. All refusals of a run that would do harm are here.
package planner

import (
	"context"
	"errors"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/tunnel"
)

// Reporter shows the user what does not stop the run.
type Reporter interface {
	Say(format string, args ...any)
	WarnOnce(format string, args ...any)
}

// Planner plans for one generation of a run.
type Planner struct {
	Client *kube.Client
	// VerifyCluster fails unless Client leads to the run's own cluster.
	VerifyCluster func(context.Context, *kube.Client) error
	Local         state.Dir
	Generation    string
	// Sandbox is a throwaway cluster, in which the whole of it is the user's.
	Sandbox bool
	// Route is what the user chose, and Advertised says that they gave this machine's address.
	Route      Route
	Advertised bool
	Relay      tunnel.PodOptions
	Report     Reporter
	Log        *zap.Logger
}

func (p Planner) installsCRDs(request Request) bool { return request.InstallCRDs || p.Sandbox }

// Decide returns what to register. It installs the input's CRDs if that was asked for,
// after everything else has been checked, and changes nothing else.
func (p Planner) Decide(ctx context.Context, request Request, facts Facts) (registration.Desired, error) {
	desired, selection, err := p.decideWebhooks(request, facts)
	if err != nil {
		return desired, err
	}
	doublesErr := request.refuseDoubles(desired.Copies, facts.Inventory.Installed())
	if err := errors.Join(doublesErr, desired.Validate(ctx, p.Client)); err != nil {
		return desired, err
	}
	var heldBack []string
	if p.installsCRDs(request) {
		heldBack, err = p.installCRDs(ctx, request)
		if err != nil {
			return desired, err
		}
	}
	p.remarkOnDrift(ctx, request, heldBack)
	err = p.addConversions(ctx, &desired, request, selection.Converted)
	return desired, err
}

// scopeOf applies the default, which in a sandbox is everything.
func (p Planner) scopeOf(request Request, user string) (scope.Scope, error) {
	isWholeSandbox := p.Sandbox && len(request.Namespaces) == 0
	within, err := scope.New(user, p.Client.Namespace, request.Namespaces, request.AllNamespaces || isWholeSandbox)
	if p.Sandbox {
		within.Exempt = names.SetupUser
	}
	return within, err
}

// MissingNamespaces are those of a scope that the cluster does not have.
func (p Planner) MissingNamespaces(ctx context.Context, within scope.Scope) (missing []string) {
	for _, name := range within.Namespaces {
		if _, err := p.Client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			missing = append(missing, name)
		}
	}
	return missing
}
