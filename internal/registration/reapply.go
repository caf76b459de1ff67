package registration

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
)

// An apply of a CRD, as by "make install", replaces the run's redirect. The run then takes what was
// applied for the original, and redirects again.

// Nobody applies a CRD by hand maxReverts times within revertPeriod: that is a tool which keeps it in sync.
const (
	maxReverts   = 8
	revertPeriod = time.Minute
)

// reverts holds the times at which each CRD has lately lost its redirect.
type reverts map[string][]time.Time

// isOneOff notes a revert, and reports whether the run should redirect again.
func (all reverts) isOneOff(crd string) bool {
	recent := slices.DeleteFunc(all[crd], func(at time.Time) bool { return time.Since(at) > revertPeriod })
	all[crd] = append(recent, time.Now())
	return len(all[crd]) < maxReverts
}

// keepRedirect makes a redirect again if it is gone. As with Reconcile, a cluster that cannot be asked is no error.
func (r *Registration) keepRedirect(ctx context.Context, conversion Conversion) error {
	check, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	crd, err := GetCRD(check, r.client, conversion.CRD)
	switch {
	case apierrors.IsNotFound(err):
		return stopf("the CRD %s was deleted; install it again, and start whdev again", conversion.CRD)
	case err != nil:
		return nil // the next Reconcile asks again
	case !r.isRedirected(conversion, crd):
		return r.redirectAgain(ctx, conversion, crd)
	}
	// The installed webhook's Service may have come or gone.
	if err := r.setSplit(check, conversion, crd); IsFinal(err) {
		return err
	}
	return nil
}

// isRedirected reports whether the CRD's conversion webhook is still the run.
func (r *Registration) isRedirected(conversion Conversion, crd *webhook.CRD) bool {
	leadsToRun := r.conversionClientConfig(conversion, undo.Conversion{}).SameTarget(targetOf(crd))
	now, _ := webhook.ConversionClientConfig(crd)
	trustsRun := bytes.HasPrefix(now.CABundle, r.endpoint.CA)
	return leadsToRun && trustsRun && Holder(crd.Annotations) == r.plan.Generation
}

// targetOf is the address of a CRD's conversion webhook, and empty if it has none.
func targetOf(crd *webhook.CRD) undo.ClientConfig {
	clientConfig, _ := webhook.ConversionClientConfig(crd)
	return undo.ClientConfig{URL: clientConfig.URL, Service: (*undo.Service)(clientConfig.Service)}
}

// redirectAgain follows another writer's edit. After an error that is not final, a rebuild plans anew.
func (r *Registration) redirectAgain(ctx context.Context, conversion Conversion, edited *webhook.CRD) error {
	ctx, cancel := context.WithTimeout(ctx, crdTimeout)
	defer cancel()
	start := time.Now()
	if mayBeUndone(edited) {
		if err := r.checkNoCleanUp(ctx); err != nil {
			return err
		}
	}
	reverted := revertedError{what: "crd/" + edited.Name, object: edited.ObjectMeta}
	if !r.reverts.isOneOff(edited.Name) {
		return overwrittenBy(reverted.what, reverted.manager())
	}
	news := fmt.Sprintf("field manager %q has applied %s", reverted.manager(), reverted.what)
	conversion.Serve = slices.DeleteFunc(slices.Clone(conversion.Serve), func(version string) bool {
		return !definesVersion(edited, version)
	})

	var err error
	switch {
	case r.hasOriginalTarget(edited):
		err = r.redirect(ctx, conversion, edited, r.patchAfterApply)
	case r.mayTakeAgain(ctx, conversion, edited):
		err = r.undoAndRedirect(ctx, conversion)
	default:
		return fmt.Errorf("%s, with another conversion webhook", news)
	}
	if err != nil {
		return whileDoing(news+"; redirecting it again", err)
	}
	if r.say != nil {
		r.say("%s; its conversions are redirected again, in %s", news, words.Duration(time.Since(start)))
	}
	return nil
}

// mayBeUndone reports whether a CRD is as an undo of its redirect leaves it, half way or at the end.
func mayBeUndone(crd *webhook.CRD) bool {
	return Holder(crd.Annotations) == "" || asStored(crd).WhdevWroteConversion()
}

// hasOriginalTarget reports whether a CRD has the run's record, and again the address that the run had replaced.
func (r *Registration) hasOriginalTarget(crd *webhook.CRD) bool {
	return Holder(crd.Annotations) == r.plan.Generation && targetOf(crd).SameTarget(targetOf(BeforeRedirect(crd)))
}

// patchAfterApply redirects in one write, since conversions fail until then and a write to a large CRD is slow.
func (r *Registration) patchAfterApply(conversion Conversion, crd *undo.CRD) ([]rawclient.Op, error) {
	if Holder(crd.Metadata.Annotations) != r.plan.Generation {
		return r.redirectPatch(conversion, crd)
	}
	replaced, err := undo.ParseRedirect(crd.Metadata.Annotations[names.RedirectAnnotation])
	if err != nil {
		return nil, err
	}
	replaced.Subtract(crd)
	return r.redirectOps(conversion, crd, replaced), nil
}

// mayTakeAgain reports whether the decision to take a CRD's conversions holds for what it now names.
func (r *Registration) mayTakeAgain(ctx context.Context, conversion Conversion, edited *webhook.CRD) bool {
	if targetOf(edited).SameTarget(r.conversionClientConfig(conversion, undo.Conversion{})) {
		return true
	}
	unheld := edited.DeepCopy()
	if Holder(unheld.Annotations) == r.plan.Generation {
		delete(unheld.Annotations, names.RedirectAnnotation)
	}
	return Objection(ctx, r.client, unheld, r.desired.Scope) == ""
}

// undoAndRedirect undoes what is left of a redirect, so that the new one records the applied CRD as the original.
func (r *Registration) undoAndRedirect(ctx context.Context, conversion Conversion) error {
	rest := undo.Plan{Generation: r.plan.Generation, CRDs: []string{conversion.CRD}}
	if err := r.revert(ctx, "the rest of a redirect", rest); err != nil {
		return err
	}
	applied, err := GetCRD(ctx, r.client, conversion.CRD)
	if err != nil {
		return err
	}
	if err := r.setSplit(ctx, conversion, applied); err != nil {
		return err
	}
	return r.redirect(ctx, conversion, applied, r.redirectPatch)
}
