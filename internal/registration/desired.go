package registration

import (
	"slices"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

// Desired is what a run should have in the cluster.
type Desired struct {
	Scope scope.Scope
	// SharedNamespace is where the relay is, if not in a namespace of its own.
	SharedNamespace string
	// Timeout, unless it is 0, replaces the webhooks' timeoutSeconds.
	Timeout int32
	// Discovery tells which of the rules' resources are namespaced.
	Discovery *kube.Discovery

	// Copies are the input's configurations, of which the run registers temporary copies.
	Copies      []webhook.Configuration
	Intercepts  []Intercept
	Conversions []Conversion
	// LeftOut are the installed webhooks that --tap all passes over.
	LeftOut []LeftOut
}

// LeftOut is a webhook that cannot be tapped.
type LeftOut struct {
	Configuration names.Ref
	Webhook       string
	Reason        string
}

// Intercept is an installed configuration whose calls the run takes or watches.
type Intercept struct {
	// Original is as it was when the run started.
	Original webhook.Configuration
	// Only names the webhooks to take. Empty means all, later ones included.
	Only []string
	// Following names later mutating webhooks that the intercepting copy calls where they
	// are installed, so that they still come after those that are taken.
	Following []string
	// Tap passes the calls on to the installed webhooks, and only watches them.
	Tap bool
	// Shadow also gives the local webhook a copy of a tap's calls: of those to the
	// webhooks in ShadowOnly, or of all if that is empty.
	Shadow     bool
	ShadowOnly []string
	// Optional names the webhooks that only --tap all has chosen. The run goes on without them.
	Optional []string
}

func (i Intercept) isOptional() bool {
	isNeeded := func(w webhook.Webhook) bool { return !slices.Contains(i.Optional, w.Name) }
	return len(i.Optional) > 0 && !slices.ContainsFunc(i.Taken().Webhooks, isNeeded)
}

// Shadows reports whether the local webhook gets a copy of the calls to one of the taken webhooks.
func (i Intercept) Shadows(name string) bool {
	isNamed := len(i.ShadowOnly) == 0 || slices.Contains(i.ShadowOnly, name)
	return i.Shadow && isNamed
}

func (i Intercept) takes(w *webhook.Webhook) bool {
	return len(i.Only) == 0 || slices.Contains(i.Only, w.Name)
}

// moves reports whether the intercepting copy has the webhook, and so the original must leave it out.
func (i Intercept) moves(w *webhook.Webhook) bool {
	return i.takes(w) || slices.Contains(i.Following, w.Name)
}

// moved is the intercept as other runs must see it.
func (i Intercept) moved() Intercept {
	return Intercept{Original: i.Original, Only: slices.Concat(i.Only, i.Following)}
}

// IsOfSameOriginal reports whether two intercepts are of one configuration.
func (i Intercept) IsOfSameOriginal(other Intercept) bool {
	return i.Original.Ref() == other.Original.Ref()
}

// Taken is the part of the original that the run takes.
func (i Intercept) Taken() webhook.Configuration { return i.takenOf(i.Original) }

// takenOf is Taken for another version of the original.
func (i Intercept) takenOf(original webhook.Configuration) webhook.Configuration {
	isLeft := func(w webhook.Webhook) bool { return !i.takes(&w) }
	original.Webhooks = slices.DeleteFunc(slices.Clone(original.Webhooks), isLeft)
	return original
}

func (i Intercept) takesTheSameAs(other Intercept) bool {
	hasSameWebhooks := slices.Equal(i.Only, other.Only) && slices.Equal(i.Following, other.Following)
	hasSameShadows := i.Shadow == other.Shadow && slices.Equal(i.ShadowOnly, other.ShadowOnly)
	return i.IsOfSameOriginal(other) && i.Tap == other.Tap && hasSameWebhooks && hasSameShadows
}

// Conversion is a CRD whose conversions the run takes.
type Conversion struct {
	CRD string
	// Path is where the local webhook converts.
	Path           string
	ReviewVersions []string
	// Namespaces are those whose objects the run converts. Nil means all objects.
	Namespaces []string
	// Serve are the versions to serve while the run lasts, if the CRD does not.
	Serve []string
}

func (c Conversion) hook() proxy.Hook { return webhook.ConversionHook(c.CRD, c.Path) }

// Configurations returns the copies and then the intercepted webhooks, as the user knows them.
func (d Desired) Configurations() []webhook.Configuration {
	all := slices.Clone(d.Copies)
	for _, intercept := range d.Intercepts {
		all = append(all, intercept.Taken())
	}
	return all
}

// Webhooks returns the admission webhooks of all Configurations.
func (d Desired) Webhooks() (all []webhook.Webhook) {
	for _, c := range d.Configurations() {
		all = append(all, c.Webhooks...)
	}
	return all
}

// NeedsWebhook reports whether any call goes to the local webhook.
func (d Desired) NeedsWebhook() bool {
	takesCalls := func(i Intercept) bool { return !i.Tap || i.Shadow }
	return len(d.Copies) > 0 || len(d.Conversions) > 0 || slices.ContainsFunc(d.Intercepts, takesCalls)
}

// EditsInstalled reports whether the run changes objects that it did not make.
func (d Desired) EditsInstalled() bool { return len(d.Intercepts) > 0 || len(d.Conversions) > 0 }

// kinds are the kinds of configuration that need a probe.
func (d Desired) kinds() (kinds []string) {
	all := d.Configurations()
	for _, kind := range webhook.Kinds() {
		if slices.ContainsFunc(all, func(c webhook.Configuration) bool { return c.Kind == kind }) {
			kinds = append(kinds, kind)
		}
	}
	if len(kinds) == 0 { // a run that only converts still verifies its route
		return []string{webhook.ValidatingKind}
	}
	return kinds
}

// Plan lists what there is to undo once d is registered.
func (d Desired) Plan(generation string) undo.Plan {
	plan := undo.Plan{Version: undo.Version, Generation: generation}
	for _, kind := range d.kinds() {
		plan.Configurations = append(plan.Configurations, names.RefOf(kind, plan.OwnerName()))
	}
	for _, c := range d.Copies {
		plan.Configurations = append(plan.Configurations, names.RefOf(c.Kind, names.CopyName(c.Name, generation)))
	}
	for _, intercept := range d.Intercepts {
		plan.Intercepts = append(plan.Intercepts, undo.NewIntercept(intercept.Original.Ref(), generation))
	}
	for _, conversion := range d.Conversions {
		plan.CRDs = append(plan.CRDs, conversion.CRD)
	}
	return plan
}
