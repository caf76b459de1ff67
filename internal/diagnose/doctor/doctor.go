// Package doctor finds broken webhook set-ups, in manifests and in clusters.
// It follows each webhook along its chain, and stops at the first broken link.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/panics"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// Report is the result of an examination.
type Report struct {
	// Owners counts the configurations and CRDs that were examined, and Webhooks what is in them.
	Owners, Webhooks int
	Findings         []findings.Finding
}

// caller is an admission webhook or a CRD's conversion webhook.
type caller struct {
	// owner is the configuration or the CRD, as kubectl names it.
	owner string
	meta  metav1.ObjectMeta
	to    admissionv1.WebhookClientConfig
	// pointer leads to the clientConfig within the owner.
	pointer string

	configuration *webhook.Configuration // with webhook, or else crd
	wh            *webhook.Webhook
	crd           *webhook.CRD

	// broken is the root cause, if calls cannot succeed.
	broken *findings.Finding
	found  []findings.Finding
}

func (c *caller) subject() string {
	if c.wh == nil || c.wh.Name == c.meta.Name {
		return c.owner
	}
	return c.owner + " (" + c.wh.Name + ")"
}

func (c *caller) isNamed(name string) bool {
	return name == "" || strings.EqualFold(name, c.owner) || name == c.meta.Name || c.wh != nil && name == c.wh.Name
}

// note takes findings, and the first error among them as the root cause.
func (c *caller) note(all ...findings.Finding) {
	for _, f := range all {
		if f.Severity == findings.Error && c.broken == nil {
			c.broken = &f
		}
		c.found = append(c.found, f)
	}
}

func (w *world) callers() (all []*caller) {
	for i := range w.configurations {
		c := &w.configurations[i]
		for j := range c.Webhooks {
			all = append(all, &caller{
				owner: c.String(), meta: c.ObjectMeta, to: c.Webhooks[j].ClientConfig, pointer: fmt.Sprintf("/webhooks/%d/clientConfig", j),
				configuration: c, wh: &c.Webhooks[j],
			})
		}
	}
	for i := range w.crds {
		if to, ok := webhook.ConversionClientConfig(&w.crds[i]); ok {
			all = append(all, &caller{owner: "crd/" + w.crds[i].Name, meta: w.crds[i].ObjectMeta, to: to, pointer: "/spec/conversion/webhook/clientConfig", crd: &w.crds[i]})
		}
	}
	return all
}

// Manifests examines an input without a cluster. Installed, which may be nil,
// is what the input would be applied over.
func Manifests(ctx context.Context, input *manifests.Input, installed *Installed, name string) (Report, error) {
	w := fromInput(input)
	w.installed = installed
	return w.examine(ctx, name)
}

// Cluster examines what is installed: all of it, or one configuration, webhook or CRD.
func Cluster(ctx context.Context, client *kube.Client, survey inventory.Inventory, name string) (Report, error) {
	w, err := fromCluster(ctx, client, survey)
	if err != nil {
		return Report{}, err
	}
	return w.examine(ctx, name)
}

func (w *world) examine(ctx context.Context, name string) (report Report, err error) {
	all := w.callers()
	chosen := slices.DeleteFunc(slices.Clone(all), func(c *caller) bool { return !c.isNamed(name) })
	var known []string
	for i := range w.configurations {
		c := &w.configurations[i]
		if known = append(known, c.Name); name == "" || slices.ContainsFunc(chosen, func(one *caller) bool { return one.configuration == c }) || c.Name == name {
			report.Owners++
			report.Findings = append(report.Findings, about(c.String(), w.configurationFindings(c))...)
		}
	}
	for i := range w.crds {
		if crd := &w.crds[i]; name == "" || strings.TrimPrefix(name, "crd/") == crd.Name {
			report.Owners++
			report.Findings = append(report.Findings, about("crd/"+crd.Name, w.crdFindings(crd))...)
		}
	}
	if name != "" && report.Owners == 0 {
		return report, &NotFoundError{name, words.DidYouMean(name, known)}
	}
	forEach(chosen, func(c *caller) { w.followChain(ctx, c) })
	if w.client != nil {
		w.tryCalls(ctx, all, chosen)
	}
	forEach(chosen, func(c *caller) { c.found = append(c.found, w.ruleFindings(ctx, c)...) })
	report.Webhooks = len(chosen)
	report.Findings = slices.Concat(report.Findings, w.gather(chosen), w.general)
	slices.SortStableFunc(report.Findings, func(a, b findings.Finding) int { return cmp.Compare(rank(a), rank(b)) })
	return report, context.Cause(ctx)
}

// NotFoundError reports a name that nothing has.
type NotFoundError struct{ name, hint string }

func (e *NotFoundError) Error() string {
	return fmt.Sprintf("no webhook configuration, webhook or CRD is named %q%s", e.name, e.hint)
}

func rank(f findings.Finding) int {
	return slices.Index([]findings.Severity{findings.Error, findings.Warning, findings.Advice}, f.Severity)
}

// forEach passes a panic on to its caller, who can then recover from it.
func forEach[T any](items []T, do func(T)) {
	var all errgroup.Group
	all.SetLimit(64)
	for _, item := range items {
		all.Go(func() error { return panics.Catch(func() { do(item) }) })
	}
	if err := all.Wait(); err != nil {
		panic(err)
	}
}

func about(subject string, all []findings.Finding) []findings.Finding {
	for i := range all {
		all[i].Subject = subject
	}
	return all
}

// gather reports what several webhooks of one owner share once, with a patch
// that mends them all.
func (w *world) gather(callers []*caller) (all []findings.Finding) {
	type key struct {
		owner string
		findings.Finding
	}
	var order []key
	sharers := map[key][]*caller{}
	for _, c := range callers {
		for _, f := range c.found {
			k := key{c.owner, f}
			if f.Subject != "" { // it is about something that owners share
				k.owner = ""
			}
			if sharers[k] == nil {
				order = append(order, k)
			}
			sharers[k] = append(sharers[k], c)
		}
	}
	for _, k := range order {
		f := k.Finding
		if k.owner != "" && len(sharers[k]) > 1 {
			f.Subject = fmt.Sprintf("%s (%s)", k.owner, words.Count(len(sharers[k]), "webhook"))
		}
		f.Subject = cmp.Or(f.Subject, sharers[k][0].subject())
		if before, edits, ok := strings.Cut(f.Fix, patchMark); ok {
			f.Fix = before + w.patchCommand(edits, sharers[k])
		}
		all = append(all, f)
	}
	return all
}

// BeforeUp makes the checks that need no cluster on what a run will register,
// with the cluster's own resources in place of a guess. It leaves out advice,
// and what the run replaces only makes a warning.
func BeforeUp(ctx context.Context, input *manifests.Input, chosen []webhook.Configuration, discovery *kube.Discovery, installed []webhook.Configuration) (all []findings.Finding) {
	w := fromInput(input)
	w.discovery, w.exactDiscovery, w.installed = discovery, true, &Installed{Configurations: installed}
	w.configurations = slices.Clone(chosen)
	for i := range w.configurations {
		w.configurations[i].Webhooks = slices.Clone(w.configurations[i].Webhooks)
		for j := range w.configurations[i].Webhooks {
			wh := &w.configurations[i].Webhooks[j]
			wh.MatchConditions = slices.DeleteFunc(slices.Clone(wh.MatchConditions), func(m admissionv1.MatchCondition) bool { return strings.HasPrefix(m.Name, names.ClaimPrefix) })
		}
	}
	report, _ := w.examine(ctx, "") // it has no name to miss, and the caller sees ctx end
	matters := []findings.Code{findings.RuleMatchesNothing, findings.MatchConditionError, findings.ConversionStrategyWrong, findings.MatchPolicyWrongVersion}
	for _, f := range report.Findings {
		switch {
		case f.Severity == findings.Advice:
		case slices.Contains(matters, f.Code):
			all = append(all, f)
		case f.Severity == findings.Error:
			f.Severity, f.Message = findings.Warning, f.Message+" (this run is not affected; a deployment would be)"
			all = append(all, f)
		}
	}
	return all
}
