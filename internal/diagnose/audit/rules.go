package audit

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook/match"
)

// This file accounts for each part of a rule that leads to no list.

func (p *plan) explainRules(h hook) {
	var unaudited []string
	for _, rule := range h.spec.Rules {
		isWrite := func(operation admissionv1.OperationType) bool {
			return operation != admissionv1.Delete && operation != admissionv1.Connect
		}
		if !slices.ContainsFunc(rule.Operations, isWrite) {
			for _, operation := range rule.Operations {
				unaudited = append(unaudited, string(operation)+" of "+words.List(rule.Resources))
			}
			continue
		}
		p.explainUnavailable(rule)
		for _, pattern := range rule.Resources {
			if !p.explainPattern(h, rule, pattern) {
				unaudited = append(unaudited, pattern)
			}
		}
	}
	if len(unaudited) > 0 {
		p.note("Not audited, as they are no create or update of a stored object: %s, for %s.",
			words.List(unaudited), h.Name)
	}
}

// explainUnavailable is for the groups whose resources are not known, as while an aggregated API is down.
func (p *plan) explainUnavailable(rule match.Rule) {
	for _, group := range p.discovery.Unlisted {
		isNamed := slices.Contains(rule.APIGroups, group) || slices.Contains(rule.APIGroups, "*")
		if isNamed && !p.skips(group, "") {
			p.gaps = withGap(p.gaps, group, "the server of this API group does not say what it has; "+
				"kubectl get apiservices tells why, and --skip leaves it out")
		}
	}
}

// explainPattern adds a gap for one of a rule's resources that the cluster lacks. It reports false for one
// that stands for no stored objects.
func (p *plan) explainPattern(h hook, rule match.Rule, pattern string) (hasObjects bool) {
	resource, subresource, _ := strings.Cut(pattern, "/")
	if subresource != "" && subresource != "*" {
		return false
	}
	rule.Resources = []string{pattern}
	isCovered := func(r kube.Resource) bool { return r.Subresource == "" && match.Covers(rule, r) }
	if _, isServed := p.discovery.Find(isCovered); isServed {
		_, hasObjects = p.discovery.Find(func(r kube.Resource) bool {
			return isCovered(r) && r.IsStored && r.Group != admissionv1.GroupName
		})
		return hasObjects
	}

	// A webhook may have rules for the versions and groups of older clusters too.
	_, hasOtherRule := p.discovery.Find(func(r kube.Resource) bool { return r.Name() == resource && h.getsWrites(r) })
	isSkipped := slices.ContainsFunc(rule.APIGroups, func(group string) bool { return p.skips(group, resource) })
	if hasOtherRule || isSkipped {
		return true
	}
	for _, unserved := range match.FindUnserved(rule, p.discovery) {
		advice := "install its CRD"
		if unserved.Hint != "" {
			advice = unserved.Hint + "; mend that"
		}
		reason := "the cluster does not serve it: " + advice + ", or leave it out with --skip"
		p.gaps = withGap(p.gaps, unserved.Name, reason)
	}
	return true
}
