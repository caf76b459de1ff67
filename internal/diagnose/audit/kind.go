package audit

import (
	"cmp"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"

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
	// isSupporting marks a mutating webhook in the second request that has had its own turn in the first.
	// It is called for the sake of those after it.
	isSupporting bool
}

// kind is the objects that one list has, whichever versions serve them.
type kind struct {
	listed kube.Resource
	// converted is its CRD, if the local webhook converts it.
	converted *webhook.CRD
	// first is the request for the webhooks that get the preferred operation, and second that for the others.
	first, second request
}

// request is one that each object of a kind makes. It may have no steps.
type request struct {
	operation admissionv1.OperationType
	steps     []step
}

func (k *kind) name() string { return k.listed.GroupResource().String() }

func (k *kind) steps() []step { return slices.Concat(k.first.steps, k.second.steps) }

// hasConditionsOnUpdate reports whether a webhook with matchConditions gets an UPDATE, and could get a CREATE.
func (k *kind) hasConditionsOnUpdate() bool {
	mayWantCreate := func(s step) bool {
		return len(s.spec.MatchConditions) > 0 && s.gets(s.resource, admissionv1.Create)
	}
	return k.first.operation == admissionv1.Update && slices.ContainsFunc(k.first.steps, mayWantCreate)
}

// newKind returns nil if no webhook gets a write of any of the versions, of which the first is the preferred one.
func (p *plan) newKind(hooks []hook, versions []kube.Resource) *kind {
	takers := func(r kube.Resource) int {
		return len(slices.DeleteFunc(slices.Clone(hooks), func(h hook) bool { return !h.getsWrites(r) }))
	}
	versions = slices.SortedStableFunc(slices.Values(versions), func(a, b kube.Resource) int {
		return cmp.Compare(takers(b), takers(a))
	})

	isServed := func(r kube.Resource) bool { return slices.Contains(p.cluster.Resources, r) }
	k := &kind{listed: versions[slices.IndexFunc(versions, isServed)]}
	k.first.operation, k.second.operation = admissionv1.Update, admissionv1.Create
	if p.options.PrefersCreate {
		k.first, k.second = k.second, k.first
	}
	var steps []step
	for _, h := range hooks {
		first, hasFirst := stepFor(h, versions, k.first.operation)
		if hasFirst {
			k.first.steps = append(k.first.steps, first)
		}
		second, hasSecond := stepFor(h, versions, k.second.operation)
		second.isSupporting = hasFirst
		switch {
		case hasSecond && !hasFirst:
			steps = append(steps, second)
			k.second.steps = steps // which so ends with the last webhook that needs the request
		case hasSecond && h.isMutating():
			steps = append(steps, second)
		}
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
