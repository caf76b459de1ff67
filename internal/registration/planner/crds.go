package planner

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/whdev/whdev/internal/base/parallel"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/webhook"
)

func (p Planner) installer(request Request) registration.Installer {
	machine, _ := os.Hostname() // without it, the run's ID still tells its own CRDs
	return registration.Installer{
		Client:      p.Client,
		Sandbox:     p.Sandbox,
		Intercepted: request.interceptedCRDs(),
		Machine:     machine,
		Generation:  p.Generation,
	}
}

// installCRDs returns those that it has held back from following the input, and has said so.
func (p Planner) installCRDs(ctx context.Context, request Request) (heldBack []string, _ error) {
	all, err := p.installer(request).Install(ctx, request.Input.CRDs)
	var created, updated []string
	for _, crd := range all {
		if crd.Created {
			created = append(created, crd.Name)
		}
		if crd.Updated {
			updated = append(updated, crd.Name)
		}
	}
	p.Log.Info("installing CRDs", zap.Strings("created", created), zap.Strings("updated", updated), zap.Error(err))
	if len(created) > 0 && !p.Sandbox {
		p.Report.Say("installed %s, which will stay: %s", words.Count(len(created), "CRD"), words.List(created))
	}
	if len(updated) > 0 {
		p.Report.Say("updated %s from the input: %s", words.Count(len(updated), "CRD"), words.List(updated))
	}
	for _, crd := range all {
		p.remarkOnInstalled(crd)
		if crd.NeedsConversion || crd.KeptStorage != "" {
			heldBack = append(heldBack, crd.Name)
		}
	}
	return heldBack, err
}

func (p Planner) remarkOnInstalled(crd registration.Installed) {
	if crd.Narrowed {
		p.Report.Say("%s has no conversion webhook in the cluster, so %s", crd.Name, registration.ServesOnlyStorage)
	}
	if crd.NeedsConversion {
		p.Report.WarnOnce("%s does not follow the input, which has no conversion webhook: objects may be stored in "+
			"a version that needs one, and would lose their fields", crd.Name)
	}
	if len(crd.Kept) > 0 {
		p.Report.WarnOnce("%s keeps %s, which the input no longer has, since objects may be stored in it; "+
			"migrate them, and then take it out of status.storedVersions", crd.Name, words.List(crd.Kept))
	}
	if crd.KeptStorage != "" {
		p.Report.WarnOnce("%s keeps %s as its storage version, since nothing could read its objects between runs; "+
			"it follows the input once it has none", crd.Name, crd.KeptStorage)
	}
}

// drift is an installed CRD that is not as the input has it.
type drift struct {
	crd         string
	differences []string
	// couldFollow says that --install-crds would update it.
	couldFollow bool
}

// remarkOnDrift says which installed CRDs differ from the input's, since the API server drops a field
// that its CRD lacks before any webhook sees it.
func (p Planner) remarkOnDrift(ctx context.Context, request Request, heldBack []string) {
	installer := p.installer(request)
	var mu sync.Mutex
	var drifts []drift
	_ = parallel.FirstError(request.Input.CRDs, func(given webhook.CRD) error {
		installed, err := registration.GetCRD(ctx, p.Client, given.Name)
		if err != nil || slices.Contains(heldBack, given.Name) {
			return nil // one that is absent or may not be read is not known to differ
		}
		if differences := registration.Differences(&given, installed); len(differences) > 0 {
			mu.Lock()
			defer mu.Unlock()
			drifts = append(drifts, drift{given.Name, differences, installer.Follows(installed)})
		}
		return nil
	})
	if len(drifts) > 0 {
		p.Report.WarnOnce("%s", describeDrifts(drifts))
	}
}

func describeDrifts(drifts []drift) string {
	advice := "apply the input's, as make install does"
	if !slices.ContainsFunc(drifts, func(d drift) bool { return !d.couldFollow }) {
		advice += ", or pass --install-crds"
	}
	if len(drifts) == 1 {
		return fmt.Sprintf("the installed CRD %s differs from the input: %s; %s",
			drifts[0].crd, words.List(drifts[0].differences), advice)
	}
	var crds []string
	for _, d := range drifts {
		crds = append(crds, fmt.Sprintf("%s (%s)", d.crd, d.differences[0]))
	}
	slices.Sort(crds)
	return fmt.Sprintf("%d installed CRDs differ from the input: %s; %s", len(crds), words.List(crds), advice)
}
