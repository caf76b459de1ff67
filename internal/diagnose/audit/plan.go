package audit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/match"
	"github.com/whdev/whdev/proxy"
)

// hook is one webhook of the input.
type hook struct {
	proxy.Hook
	spec *webhook.Webhook
}

// hooksOf has the API server's order: mutating before validating, and then by the configuration's name.
func hooksOf(configurations []webhook.Configuration) (hooks []hook) {
	byOrder := func(a, b webhook.Configuration) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name)) // the kinds sort that way too
	}
	for _, c := range slices.SortedStableFunc(slices.Values(configurations), byOrder) {
		for i := range c.Webhooks {
			hooks = append(hooks, hook{Hook: webhook.HookOf(&c, &c.Webhooks[i]), spec: &c.Webhooks[i]})
		}
	}
	return hooks
}

func (h hook) isMutating() bool { return h.Type == proxy.Mutating }

func (h hook) gets(r kube.Resource, operation admissionv1.OperationType) bool {
	return match.Matches(h.spec.Rules, r, operation)
}

func (h hook) getsWrites(r kube.Resource) bool {
	return h.gets(r, admissionv1.Create) || h.gets(r, admissionv1.Update)
}

// step is a webhook with the version in which it gets the objects of a kind.
type step struct {
	hook
	resource kube.Resource
	// isSupporting marks a mutating webhook in a CREATE that has had its own turn in the UPDATE. It is called
	// for the sake of those after it.
	isSupporting bool
}

// kind is the objects that one list has, whichever versions serve them.
type kind struct {
	listed kube.Resource
	// update and create are the two requests that each object makes. One may have no steps.
	update, create []step
}

func (k *kind) name() string { return k.listed.GroupResource().String() }

func (k *kind) steps() []step { return slices.Concat(k.update, k.create) }

// newKind returns nil if no webhook gets a write of any of the versions, of which the first is the preferred one.
func newKind(hooks []hook, versions []kube.Resource) *kind {
	takers := func(r kube.Resource) int {
		return len(slices.DeleteFunc(slices.Clone(hooks), func(h hook) bool { return !h.getsWrites(r) }))
	}
	versions = slices.SortedStableFunc(slices.Values(versions), func(a, b kube.Resource) int {
		return cmp.Compare(takers(b), takers(a))
	})

	k := &kind{listed: versions[0]}
	for _, h := range hooks {
		update, hasUpdate := stepFor(h, versions, admissionv1.Update)
		if hasUpdate {
			k.update = append(k.update, update)
		}
		create, hasCreate := stepFor(h, versions, admissionv1.Create)
		create.isSupporting = hasUpdate
		hasPart := h.isMutating() || !hasUpdate
		if hasCreate && hasPart {
			k.create = append(k.create, create)
		}
	}
	for len(k.create) > 0 && k.create[len(k.create)-1].isSupporting {
		k.create = k.create[:len(k.create)-1]
	}
	if len(k.steps()) == 0 {
		return nil
	}
	return k
}

func stepFor(h hook, versions []kube.Resource, operation admissionv1.OperationType) (_ step, found bool) {
	at := slices.IndexFunc(versions, func(r kube.Resource) bool { return h.gets(r, operation) })
	if at < 0 {
		return step{}, false
	}
	return step{hook: h, resource: versions[at]}, true
}

// plan is what an audit will list, and what it will not.
type plan struct {
	kinds []*kind
	notes []string
	gaps  []Gap

	discovery *kube.Discovery
	skip      []string
	// skipped are those of skip that have named something.
	skipped []string
}

func newPlan(hooks []hook, discovery *kube.Discovery, within scope, skip []string) (*plan, error) {
	if len(hooks) == 0 {
		return nil, errors.New("there is nothing to audit: the input has conversion webhooks, and no admission " +
			"webhook; whdev check tries conversions")
	}
	p := &plan{discovery: discovery, skip: skip}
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
	for _, name := range p.skip {
		if name != "" && slices.Contains([]string{resource, resource + "." + group, group}, name) {
			p.skipped = append(p.skipped, name)
		}
	}
	return len(p.skipped) > before
}

func (p *plan) chooseKinds(hooks []hook, within scope) {
	var outside []string
	for _, versions := range storedResources(p.discovery) {
		k := newKind(hooks, versions)
		switch {
		case k == nil || p.skips(k.listed.Group, k.listed.Resource):
		case !within.has(k.listed):
			outside = append(outside, k.name())
		default:
			p.kinds = append(p.kinds, k)
			p.explainSteps(k)
		}
	}
	if len(outside) > 0 {
		p.note("Not audited, as they are in no namespace: %s. -A has them.", words.List(outside))
	}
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
	for _, steps := range [][]step{k.update, k.create} {
		for i, s := range steps {
			if s.spec.SideEffects != nil && *s.spec.SideEffects == admissionv1.SideEffectClassNoneOnDryRun {
				p.note("%s has side effects (NoneOnDryRun), and is trusted to leave them out for dryRun.", s.Name)
			}
			mutatesOtherVersion := func(earlier step) bool {
				return earlier.isMutating() && earlier.resource != s.resource
			}
			if slices.ContainsFunc(steps[:i], mutatesOtherVersion) {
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
