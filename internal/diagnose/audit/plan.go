package audit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/internal/webhook/match"
)

// plan is what an audit will list, and what it will not.
type plan struct {
	kinds []*kind
	notes []string
	gaps  []Gap

	// discovery has what the cluster serves, and the versions to which the local webhook converts.
	cluster, discovery *kube.Discovery
	converted          []webhook.CRD
	options            Options
	// skipped are those of options.Skip that have named something.
	skipped []string
}

func newPlan(selection manifests.Selection, cluster *kube.Discovery, within scope, options Options) (*plan, error) {
	skip := options.Skip
	hooks := hooksOf(selection.Configurations)
	if len(hooks) == 0 {
		return nil, errors.New("there is nothing to audit: the input has conversion webhooks, and no admission " +
			"webhook; whdev check tries conversions")
	}
	p := &plan{cluster: cluster, converted: selection.Converted, options: options}
	p.discovery = withLocalVersions(cluster, p.converted)
	p.chooseKinds(hooks, within)
	for _, h := range hooks {
		p.explainRules(h)
	}
	for _, name := range skip {
		if !slices.Contains(p.skipped, name) {
			return nil, fmt.Errorf("--skip %s: no rule names such a resource or group; write it as in "+
				"secrets, deployments.apps or metrics.k8s.io", name)
		}
	}
	if len(skip) > 0 {
		p.note("--skip leaves out %s.", words.List(skip))
	}
	if len(p.kinds) == 0 {
		return nil, p.nothingToAudit()
	}
	return p, nil
}

func (p *plan) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(p.notes, text) {
		p.notes = append(p.notes, text)
	}
}

// skips reports whether --skip names a resource, or its group.
func (p *plan) skips(group, resource string) bool {
	before := len(p.skipped)
	for _, name := range p.options.Skip {
		if name != "" && slices.Contains([]string{resource, resource + "." + group, group}, name) {
			p.skipped = append(p.skipped, name)
		}
	}
	return len(p.skipped) > before
}

func (p *plan) chooseKinds(hooks []hook, within scope) {
	var outside []string
	for _, versions := range storedResources(p.discovery) {
		converted := p.conversionOf(versions[0])
		k := p.newKind(hooks, storageFirst(versions, converted))
		switch {
		case k == nil || p.skips(k.listed.Group, k.listed.Resource):
		case !within.has(k.listed):
			outside = append(outside, k.name())
		default:
			k.converted = converted
			p.kinds = append(p.kinds, k)
			p.explainSteps(k)
		}
	}
	if len(outside) > 0 {
		p.note("Not audited, as they are in no namespace: %s. -A has them.", words.List(outside))
	}
}

func (p *plan) conversionOf(r kube.Resource) *webhook.CRD {
	defines := func(crd webhook.CRD) bool { return crd.Name == r.GroupResource().String() }
	if at := slices.IndexFunc(p.converted, defines); at >= 0 {
		return &p.converted[at]
	}
	return nil
}

// storageFirst prefers the version that the cluster can list without its own conversion webhook. CRD may be nil.
func storageFirst(versions []kube.Resource, crd *webhook.CRD) []kube.Resource {
	if crd == nil {
		return versions
	}
	storage, _ := apihelpers.GetCRDStorageVersion(crd) // without one, the order stays
	isStorage := func(r kube.Resource) bool { return r.Version == storage }
	if at := slices.IndexFunc(versions, isStorage); at > 0 {
		return slices.Concat(versions[at:at+1], versions[:at], versions[at+1:])
	}
	return versions
}

// storedResources has one entry for each kind of object that webhooks can get, with all its versions.
func storedResources(discovery *kube.Discovery) (all [][]kube.Resource) {
	for _, r := range discovery.Resources {
		if !r.IsStored || r.Subresource != "" || r.Group == admissionv1.GroupName {
			continue
		}
		at := slices.IndexFunc(all, func(versions []kube.Resource) bool { return match.Equivalent(versions[0], r) })
		if at < 0 {
			all = append(all, []kube.Resource{r})
		} else {
			all[at] = append(all[at], r)
		}
	}
	slices.SortFunc(all, func(a, b []kube.Resource) int {
		return cmp.Or(cmp.Compare(a[0].Group, b[0].Group), cmp.Compare(a[0].Resource, b[0].Resource))
	})
	return all
}

// explainSteps says where a kind's requests fall short of real ones.
func (p *plan) explainSteps(k *kind) {
	for _, steps := range [][]step{k.first.steps, k.second.steps} {
		for i, s := range steps {
			if s.spec.SideEffects != nil && *s.spec.SideEffects == admissionv1.SideEffectClassNoneOnDryRun {
				p.note("%s has side effects (NoneOnDryRun), and is trusted to leave them out for dryRun.", s.Name)
			}
			mutatesOtherVersion := func(earlier step) bool {
				return earlier.isMutating() && earlier.resource != s.resource
			}
			if k.converted == nil && slices.ContainsFunc(steps[:i], mutatesOtherVersion) {
				p.note("%s gets %s at %s, and of what webhooks change at other versions it sees only the metadata.",
					s.Name, k.name(), s.resource.Version)
			}
		}
	}
}

func (p *plan) nothingToAudit() error {
	reasons := slices.Clone(p.notes)
	for _, gap := range p.gaps {
		reasons = append(reasons, gap.String())
	}
	if len(reasons) == 0 {
		return errors.New("there is nothing to audit: no rule names a kind of object that the cluster keeps")
	}
	return errors.New("there is nothing to audit:\n  " + strings.Join(reasons, "\n  "))
}
