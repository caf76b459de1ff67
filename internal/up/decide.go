package up

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// decision works out what to register from the options, the input and the cluster.
type decision struct {
	Registered
	facts
	run    *run
	client *kube.Client
	input  *manifests.Input
	// generation is the run's current one.
	generation string
	desired    registration.Desired
}

func (d *decision) make(ctx context.Context) (registration.Desired, error) {
	all := d.AllNamespaces || d.run.Sandbox && len(d.Namespaces) == 0
	within, err := scope.New(d.user, d.client.Namespace, d.Namespaces, all)
	if err != nil {
		return d.desired, err
	}
	installs := d.InstallCRDs || d.run.Sandbox
	d.desired = registration.Desired{Scope: within, SharedNamespace: d.run.Relay.SharedNamespace, Timeout: int32(d.Timeout.Seconds()), Discovery: d.discovery}
	if installs {
		d.desired.Discovery = d.discovery.With(d.input.CRDs)
	}
	d.input.ResolveShorthand(d.discovery.With(d.input.CRDs))
	converted, err := d.pick()
	if err != nil {
		return d.desired, err
	}
	if err := errors.Join(d.refuseDoubles(ctx), d.desired.Validate(ctx, d.client)); err != nil {
		return d.desired, err
	}
	if installs {
		if err := d.installCRDs(ctx); err != nil {
			return d.desired, err
		}
	}
	if err := d.pickConversions(ctx, converted); err != nil {
		return d.desired, err
	}
	d.remark(ctx)
	return d.desired, nil
}

// others are the configurations that no run of whdev made.
func (d *decision) others() []webhook.Configuration {
	return slices.DeleteFunc(slices.Clone(d.survey.Configurations), func(c webhook.Configuration) bool { return names.GenerationIn(c.Labels) != "" })
}

// named finds the installed configurations of --intercept or --tap.
func (d *decision) named(flag string, names []string) (found []webhook.Configuration, err error) {
	for _, name := range names {
		if strings.HasPrefix(name, "crd/") {
			continue
		}
		known, before := []string{}, len(found)
		for _, c := range d.others() {
			if known = append(known, c.Name); c.IsNamed(name) {
				found = append(found, c)
			}
		}
		if len(found) == before {
			return nil, fmt.Errorf("%s %s: no such webhook configuration is installed%s; see kubectl get mutatingwebhookconfigurations,validatingwebhookconfigurations", flag, name, words.DidYouMean(name, known))
		}
	}
	return found, nil
}

// pick chooses the copies and intercepts, and returns the input's CRDs that have a conversion webhook.
func (d *decision) pick() ([]webhook.CRD, error) {
	intercepted, interceptErr := d.named("--intercept", d.Intercept)
	tapped, tapErr := d.named("--tap", d.Tap)
	if err := errors.Join(interceptErr, tapErr); err != nil {
		return nil, err
	}
	installed := slices.Concat(intercepted, tapped)
	knows := func(all []webhook.Configuration) func(string) bool {
		return func(name string) bool {
			return slices.ContainsFunc(all, func(c webhook.Configuration) bool { return c.Name == name || hasWebhook(&c, name) })
		}
	}
	// --only may name the webhooks of the input, or of what is installed.
	forInput := slices.DeleteFunc(slices.Clone(d.Only), func(name string) bool { return knows(installed)(name) && !knows(d.input.Configurations)(name) })
	selection, err := d.input.Select(forInput)
	if err != nil {
		return nil, err
	}
	if len(forInput) == 0 && len(d.Only) > 0 {
		selection = manifests.Selection{}
	}
	if _, err := (&manifests.Input{Configurations: intercepted}).Select(nil); err != nil && len(d.Only) == 0 {
		return nil, err
	}
	for i, c := range installed {
		intercept := registration.Intercept{Original: c, Tap: i >= len(intercepted)}
		if !slices.Contains(d.Only, c.Name) {
			intercept.Only = slices.DeleteFunc(slices.Clone(d.Only), func(name string) bool { return !hasWebhook(&c, name) })
		}
		if len(d.Only) > 0 && len(intercept.Only) == 0 && !slices.Contains(d.Only, c.Name) ||
			slices.ContainsFunc(d.desired.Intercepts, func(other registration.Intercept) bool { return other.Original.Ref() == c.Ref() }) {
			continue
		}
		if err := intercept.Conflict(d.desired.Scope, d.discovery, d.run.id); err != nil {
			return nil, err
		}
		d.desired.Intercepts = append(d.desired.Intercepts, intercept)
	}
	for _, c := range selection.Configurations {
		// The intercepting copy takes the place of the input's own version of a webhook.
		c.Webhooks = slices.DeleteFunc(c.Webhooks, func(w webhook.Webhook) bool {
			return slices.ContainsFunc(installed, func(other webhook.Configuration) bool { return other.Kind == c.Kind && hasWebhook(&other, w.Name) })
		})
		if len(c.Webhooks) > 0 && slices.ContainsFunc(installed, func(other webhook.Configuration) bool { return other.Ref() == c.Ref() }) {
			c.Name += "-new" // the intercepting copy has its name
		}
		if len(c.Webhooks) > 0 {
			d.desired.Copies = append(d.desired.Copies, c)
		}
	}
	return selection.Converted, nil
}

func hasWebhook(c *webhook.Configuration, name string) bool {
	return slices.ContainsFunc(c.Webhooks, func(w webhook.Webhook) bool { return w.Name == name })
}
