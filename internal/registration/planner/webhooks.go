package planner

import (
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// decideWebhooks chooses the scope, the copies and the intercepts. It sends no request.
func (p Planner) decideWebhooks(request Request, facts Facts) (registration.Desired, manifests.Selection, error) {
	var none manifests.Selection
	within, err := p.scopeOf(request, facts.User)
	if err != nil {
		return registration.Desired{}, none, err
	}
	desired := registration.Desired{
		Scope:           within,
		SharedNamespace: p.Relay.SharedNamespace,
		Timeout:         int32(request.Timeout.Seconds()),
		Discovery:       facts.Discovery,
	}
	withInputsCRDs := facts.Discovery.With(request.Input.CRDs)
	if p.installsCRDs(request) {
		desired.Discovery = withInputsCRDs
	}
	request.Input.ResolveShorthand(withInputsCRDs)

	intercepted, tapped, err := request.findTaken(facts.Inventory.Installed())
	if err != nil {
		return desired, none, err
	}
	if request.tapsAll() {
		tapped, desired.LeftOut = p.tapTheRest(desired, facts.Inventory.Installed(), intercepted, tapped)
	}
	taken := originalsOf(slices.Concat(intercepted, tapped))
	selection, err := request.selectBeside(taken)
	if err != nil {
		return desired, none, err
	}
	if err := request.checkOneServer(slices.Concat(intercepted, shadowsOf(tapped))); err != nil {
		return desired, none, err
	}

	for _, intercept := range narrow(slices.Concat(intercepted, tapped), request.Only) {
		intercept.Following = following(intercept)
		desired.Intercepts = append(desired.Intercepts, intercept)
	}
	for _, intercept := range desired.Intercepts {
		if err := intercept.Conflict(within, facts.Discovery, names.RunID(p.Generation)); err != nil {
			return desired, none, err
		}
	}
	desired.Copies = copiesOf(selection.Configurations, taken)
	takesConversions := len(selection.Converted)+len(request.interceptedCRDs()) > 0
	if request.tapsAll() && len(desired.Webhooks()) == 0 && !takesConversions {
		return desired, none, ErrNothingToTap
	}
	return desired, selection, nil
}

// checkOneServer holds what is intercepted to the rule for the input, unless the user has chosen with --only.
func (r Request) checkOneServer(intercepted []registration.Intercept) error {
	isOneWorkloadsServer := len(r.Local()) == 1 && r.served[r.Local()[0]].isOneServer()
	if len(r.Only) > 0 || isOneWorkloadsServer {
		return nil
	}
	_, err := (&manifests.Input{Configurations: takenOf(intercepted)}).Select(nil)
	return err
}

func originalsOf(intercepts []registration.Intercept) (all []webhook.Configuration) {
	for _, intercept := range intercepts {
		all = append(all, intercept.Original)
	}
	return all
}

func takenOf(intercepts []registration.Intercept) []webhook.Configuration {
	return registration.Desired{Intercepts: intercepts}.Configurations()
}

// selectBeside is the part of the input to register. It passes over those names in --only that
// belong to what is taken from the cluster.
func (r Request) selectBeside(taken []webhook.Configuration) (manifests.Selection, error) {
	forInput := slices.DeleteFunc(slices.Clone(r.Only), func(name string) bool {
		isInstalledWebhook := isNameIn(taken, name) && !isNameIn(r.Input.Configurations, name)
		return isInstalledWebhook || slices.Contains(r.interceptedCRDs(), strings.TrimPrefix(name, crdPrefix))
	})
	if len(forInput) == len(r.Only) {
		return r.selection, r.selectionErr
	}
	selection, err := r.Input.Select(forInput)
	if len(forInput) == 0 { // which to Select means everything
		selection = manifests.Selection{}
	}
	return selection, err
}

// isNameIn reports whether one of the configurations, or one of their webhooks, has the name.
func isNameIn(configurations []webhook.Configuration, name string) bool {
	return slices.ContainsFunc(configurations, func(c webhook.Configuration) bool {
		return c.Name == name || hasWebhook(c, name)
	})
}

func hasWebhook(c webhook.Configuration, name string) bool {
	return slices.ContainsFunc(c.Webhooks, func(w webhook.Webhook) bool { return w.Name == name })
}

// copiesOf leaves out the input's own version of each webhook that is taken, since the
// intercepting copy stands in for it.
func copiesOf(selected, taken []webhook.Configuration) (copies []webhook.Configuration) {
	for _, c := range selected {
		isTaken := func(w webhook.Webhook) bool {
			return slices.ContainsFunc(taken, func(other webhook.Configuration) bool {
				return other.Kind == c.Kind && hasWebhook(other, w.Name)
			})
		}
		c.Webhooks = slices.DeleteFunc(slices.Clone(c.Webhooks), isTaken)
		if len(c.Webhooks) == 0 {
			continue
		}
		if slices.ContainsFunc(taken, func(other webhook.Configuration) bool { return other.Ref() == c.Ref() }) {
			c.Name += "-new" // else this copy and the intercepting one would have the same name
		}
		copies = append(copies, c)
	}
	return copies
}
