package planner

import (
	"errors"
	"net/url"
	"slices"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/webhook"
)

// This file chooses the webhooks for --tap all.

const (
	// maxMatchConditions is the API server's limit. A tap adds one.
	maxMatchConditions = 64
	// addonModeLabel marks what the addon manager of a managed cluster keeps as it is.
	addonModeLabel = "addonmanager.kubernetes.io/mode"
)

// ErrNothingToTap ends a run that --tap all leaves empty.
var ErrNothingToTap = errors.New("--tap all: the cluster has no admission webhook that can be tapped; " +
	"whdev doctor examines those that it has")

func isAll(target string) bool { return target == "all" }

func (o Options) tapsAll() bool { return slices.ContainsFunc(o.Tap, isAll) }

// tapTheRest adds to the taps each installed webhook that no flag names, and says which cannot be tapped.
func (p Planner) tapTheRest(
	desired registration.Desired, installed []webhook.Configuration, intercepted, tapped []registration.Intercept,
) (_ []registration.Intercept, leftOut []registration.LeftOut) {
	named := takenOf(slices.Concat(intercepted, tapped))
	for _, c := range installed {
		tap := registration.Intercept{Original: c, Tap: true}
		for _, w := range c.Webhooks {
			hasIt := func(o webhook.Configuration) bool { return o.Ref() == c.Ref() && hasWebhook(o, w.Name) }
			if slices.ContainsFunc(named, hasIt) {
				continue
			}
			if reason := p.whyNoTap(desired, c, w, intercepted); reason != "" {
				leftOut = append(leftOut, registration.LeftOut{Configuration: c.Ref(), Webhook: w.Name, Reason: reason})
			} else {
				tap.Optional = append(tap.Optional, w.Name)
			}
		}
		tapped = withOptional(tapped, tap)
	}
	return tapped, leftOut
}

// withOptional adds a tap's optional webhooks to the tap of their configuration, or else as a new one.
func withOptional(tapped []registration.Intercept, tap registration.Intercept) []registration.Intercept {
	if len(tap.Optional) == 0 {
		return tapped
	}
	if len(tap.Optional) < len(tap.Original.Webhooks) {
		tap.Only = tap.Optional
	}
	tapped = merge(append(tapped, tap))
	tapped[slices.IndexFunc(tapped, tap.IsOfSameOriginal)].Optional = tap.Optional
	return tapped
}

// whyNoTap is empty for a webhook that can be tapped, as far as its configuration tells.
func (p Planner) whyNoTap(
	desired registration.Desired, c webhook.Configuration, w webhook.Webhook, intercepted []registration.Intercept,
) string {
	alone := registration.Intercept{Original: c, Only: []string{w.Name}}
	alone.Following = following(alone)
	conflict := alone.Conflict(desired.Scope, desired.Discovery, names.RunID(p.Generation))
	switch {
	case slices.ContainsFunc(intercepted, alone.IsOfSameOriginal):
		return "another webhook of its configuration is intercepted"
	case conflict != nil:
		return conflict.Error()
	case c.DeletionTimestamp != nil:
		return "its configuration is being deleted"
	case c.Labels[addonModeLabel] == "Reconcile":
		return "the cluster's addon manager would undo the edit"
	case len(w.MatchConditions) >= maxMatchConditions:
		return "it has no room for another matchCondition"
	case isOnAPIServersHost(w):
		return "its url is on the API server's own host, where the relay cannot go"
	}
	return ""
}

func isOnAPIServersHost(w webhook.Webhook) bool {
	if w.ClientConfig.URL == nil {
		return false
	}
	address, err := url.Parse(*w.ClientConfig.URL)
	return err == nil && kube.IsLoopbackHost(address.Hostname())
}

// Without returns the intercepts without the webhooks that are left out.
func Without(intercepts []registration.Intercept, leftOut []registration.LeftOut) (kept []registration.Intercept) {
	for _, intercept := range intercepts {
		var remaining []string
		taken := intercept.Taken()
		for _, w := range taken.Webhooks {
			isIt := func(left registration.LeftOut) bool {
				return left.Configuration == taken.Ref() && left.Webhook == w.Name
			}
			if !slices.ContainsFunc(leftOut, isIt) {
				remaining = append(remaining, w.Name)
			}
		}
		if len(remaining) < len(taken.Webhooks) {
			if len(remaining) == 0 {
				continue
			}
			intercept.Only = remaining
			intercept.Following = following(intercept)
		}
		kept = append(kept, intercept)
	}
	return kept
}
