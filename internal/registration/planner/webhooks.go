package planner

import (
	"errors"
	"fmt"
	"slices"

	"github.com/whdev/whdev/internal/base/words"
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

	installed := facts.Inventory.Installed()
	intercepted, interceptErr := findInstalled(installed, "--intercept", request.interceptedConfigurations())
	tapped, tapErr := findInstalled(installed, "--tap", request.Tap)
	if err := errors.Join(interceptErr, tapErr); err != nil {
		return desired, none, err
	}
	taken := slices.Concat(intercepted, tapped)
	selection, err := request.selectBeside(taken)
	if err != nil {
		return desired, none, err
	}
	if len(request.Only) == 0 {
		// As with the input, all that is intercepted must be for one server.
		if _, err := (&manifests.Input{Configurations: intercepted}).Select(nil); err != nil {
			return desired, none, err
		}
	}

	desired.Intercepts = interceptsOf(intercepted, tapped, request.Only)
	for _, intercept := range desired.Intercepts {
		if err := intercept.Conflict(within, facts.Discovery, names.RunID(p.Generation)); err != nil {
			return desired, none, err
		}
	}
	desired.Copies = copiesOf(selection.Configurations, taken)
	return desired, selection, nil
}

// findInstalled returns the configurations that a flag names.
func findInstalled(installed []webhook.Configuration, flag string, targets []string) ([]webhook.Configuration, error) {
	var known []string
	for _, c := range installed {
		known = append(known, c.Name)
	}
	var found []webhook.Configuration
	for _, target := range targets {
		// A mutating and a validating configuration may share a name.
		isOther := func(c webhook.Configuration) bool { return !c.IsNamed(target) }
		named := slices.DeleteFunc(slices.Clone(installed), isOther)
		if len(named) == 0 {
			return nil, fmt.Errorf("%s %s: no such webhook configuration is installed%s; "+
				"see kubectl get mutatingwebhookconfigurations,validatingwebhookconfigurations",
				flag, target, words.DidYouMean(target, known))
		}
		found = append(found, named...)
	}
	return found, nil
}

// selectBeside is the part of the input to register. It passes over those names in --only that
// belong to the taken configurations alone.
func (r Request) selectBeside(taken []webhook.Configuration) (manifests.Selection, error) {
	forInput := slices.DeleteFunc(slices.Clone(r.Only), func(name string) bool {
		return isNameIn(taken, name) && !isNameIn(r.Input.Configurations, name)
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

// interceptsOf takes each configuration once, as far as --only names it.
func interceptsOf(intercepted, tapped []webhook.Configuration, only []string) (all []registration.Intercept) {
	seen := map[names.Ref]bool{}
	for i, c := range slices.Concat(intercepted, tapped) {
		intercept := registration.Intercept{Original: c, Tap: i >= len(intercepted)}
		takesWhole := len(only) == 0 || slices.Contains(only, c.Name)
		if !takesWhole {
			isOthers := func(name string) bool { return !hasWebhook(c, name) }
			intercept.Only = slices.DeleteFunc(slices.Clone(only), isOthers)
		}
		takesAny := takesWhole || len(intercept.Only) > 0
		if takesAny && !seen[c.Ref()] {
			seen[c.Ref()] = true
			all = append(all, intercept)
		}
	}
	return all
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
