// Package doctor finds broken webhook set-ups. Manifests examines files, Cluster
// what is installed, BeforeUp what a run will register, and ParseError a pasted error.
//
// Each takes a snapshot of the configurations and the objects around them. Checks
// that are methods of snapshot hold for manifests and clusters alike; those of
// manifestSnapshot (manifest*.go) and clusterSnapshot (cluster*.go) hold for one.
//
// To add a finding, give it a code as package findings describes. Then write a
// function that returns it, and add that to the list for its subject:
//
//   - a configuration as a whole: configurationFindings
//   - a CRD's versions: crdFindings
//   - which requests a webhook gets: ruleFindings
//   - the chain from clientConfig to Service, pods and certificate: the followChain
//     of each kind of snapshot, which stops at the first broken link
//   - an error of the API server: package callerror, and explanations
//
// Test it with a row in TestBrokenManifests, or in e2e/apiserver if it needs a cluster.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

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

// NotFoundError reports a name that nothing has.
type NotFoundError struct{ name, hint string }

func (e *NotFoundError) Error() string {
	return fmt.Sprintf("no webhook configuration, webhook or CRD is named %q%s", e.name, e.hint)
}

// Manifests examines an input without a cluster. Installed, which may be nil,
// is what the input would be applied over.
func Manifests(ctx context.Context, input *manifests.Input, installed *Installed, name string) (Report, error) {
	m := newManifestSnapshot(input)
	if installed != nil {
		m.appliedOver = *installed
	}
	return m.examine(ctx, name)
}

// Cluster examines what is installed: all of it, or one configuration, webhook or CRD.
func Cluster(ctx context.Context, client *kube.Client, installed inventory.Inventory, name string) (Report, error) {
	c, err := newClusterSnapshot(ctx, client, installed)
	if err != nil {
		return Report{}, err
	}
	return c.examine(ctx, name)
}

// BeforeUp makes the checks that need no cluster on what a run will register,
// with the cluster's own resources in place of a guess. It leaves out advice,
// and what the run replaces only makes a warning.
func BeforeUp(
	ctx context.Context, input *manifests.Input, chosen []webhook.Configuration,
	discovery *kube.Discovery, installed []webhook.Configuration,
) (all []findings.Finding) {
	m := newManifestSnapshot(input)
	m.configurations = withoutClaims(chosen)
	m.discovery = discovery
	m.exactDiscovery = true
	m.pendingCRDs = input.CRDs
	m.absent = m.findAbsent()
	m.appliedOver = Installed{Configurations: installed}
	report, _ := m.examine(ctx, "") // it has no name to miss, and the caller sees ctx end

	affectsRun := []findings.Code{
		findings.RuleMatchesNothing, findings.MatchConditionError, findings.ConversionStrategyWrong,
		findings.MatchPolicyWrongVersion,
	}
	for _, f := range report.Findings {
		switch {
		case f.Severity != findings.Advice && slices.Contains(affectsRun, f.Code):
			all = append(all, f)
		case f.Severity == findings.Error:
			f.Severity = findings.Warning
			f.Message += " (this run is not affected; a deployment would be)"
			all = append(all, f)
		}
	}
	return all
}

// withoutClaims copies configurations without the matchConditions that runs of whdev have added.
func withoutClaims(configurations []webhook.Configuration) []webhook.Configuration {
	isClaim := func(c admissionv1.MatchCondition) bool { return strings.HasPrefix(c.Name, names.ClaimPrefix) }

	copies := slices.Clone(configurations)
	for i := range copies {
		webhooks := slices.Clone(copies[i].Webhooks)
		for j := range webhooks {
			webhooks[j].MatchConditions = slices.DeleteFunc(slices.Clone(webhooks[j].MatchConditions), isClaim)
		}
		copies[i].Webhooks = webhooks
	}
	return copies
}

// examine checks what has the name, or everything if that is empty.
func (s *snapshot) examine(ctx context.Context, name string) (Report, error) {
	all := s.webhooks()
	chosen := keep(all, func(w *examinedWebhook) bool { return w.isNamed(name) })

	report := s.examineOwners(name, chosen)
	if name != "" && report.Owners == 0 {
		return report, s.notFound(name)
	}

	s.source.checkCalls(ctx, all, chosen)
	forEach(chosen, func(w *examinedWebhook) { w.remark(s.ruleFindings(ctx, w)...) })

	report.Webhooks = len(chosen)
	report.Findings = slices.Concat(report.Findings, s.gather(chosen), s.general)
	slices.SortStableFunc(report.Findings, func(a, b findings.Finding) int { return cmp.Compare(rank(a), rank(b)) })
	return report, context.Cause(ctx)
}

// examineOwners checks the configurations and CRDs themselves.
func (s *snapshot) examineOwners(name string, chosen []*examinedWebhook) (report Report) {
	add := func(owner string, found []findings.Finding) {
		report.Owners++
		for _, f := range found {
			report.Findings = append(report.Findings, f.About(owner))
		}
	}

	for i := range s.configurations {
		c := &s.configurations[i]
		ownsChosen := slices.ContainsFunc(chosen, func(w *examinedWebhook) bool { return w.configuration == c })
		if name == "" || name == c.Name || ownsChosen {
			add(c.String(), s.configurationFindings(c))
		}
	}
	for i := range s.crds {
		crd := &s.crds[i]
		if name == "" || strings.TrimPrefix(name, "crd/") == crd.Name {
			add("crd/"+crd.Name, s.crdFindings(crd))
		}
	}
	return report
}

func (s *snapshot) notFound(name string) error {
	var known []string
	for _, c := range s.configurations {
		known = append(known, c.Name)
	}
	return &NotFoundError{name: name, hint: words.DidYouMean(name, known)}
}

func rank(f findings.Finding) int {
	return slices.Index([]findings.Severity{findings.Error, findings.Warning, findings.Advice}, f.Severity)
}
