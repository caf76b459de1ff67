package doctor

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// manifestSnapshot is a snapshot of files. They may be only part of an
// installation, so what they lack is often no more than a warning.
type manifestSnapshot struct {
	*snapshot
	input     *manifests.Input
	workloads []Workload
}

func newManifestSnapshot(input *manifests.Input) *manifestSnapshot {
	m := &manifestSnapshot{input: input}
	m.snapshot = newSnapshot(m)
	m.configurations = input.Configurations
	m.crds = input.CRDs
	m.services = manifests.ObjectsOf[corev1.Service](input, "Service")
	m.namespaces = manifests.ObjectsOf[corev1.Namespace](input, "Namespace")
	m.discovery = kube.BuiltIn().With(input.CRDs)

	for _, kind := range []string{"Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"} {
		m.workloads = append(m.workloads, manifests.ObjectsOf[Workload](input, kind)...)
	}
	for _, pod := range manifests.ObjectsOf[corev1.Pod](input, "Pod") {
		m.workloads = append(m.workloads, workloadOf(&pod))
	}
	return m
}

func (m *manifestSnapshot) checkCalls(ctx context.Context, _, chosen []*examinedWebhook) {
	forEach(chosen, func(w *examinedWebhook) { m.followChain(ctx, w) })
}

// followChain goes from a clientConfig to the certificate, as far as it holds.
func (m *manifestSnapshot) followChain(ctx context.Context, w *examinedWebhook) {
	if !m.hasOwnChain(w) {
		return
	}

	behind := &server{}
	if w.clientConfig.Service == nil {
		w.checkURL(false)
	} else {
		behind = m.serverBehind(w, m.findService(w), m.examineServer)
	}
	if !w.isBroken() {
		w.note(m.bundleFindings(w)...)
	}
	if !w.isBroken() {
		w.note(w.certificateFindings(behind.certificates)...)
	}
	if f, found := m.selfDeadlock(ctx, w, behind); found {
		w.remark(f)
	}
}

// hasOwnChain is false where OLM or whdev brings the Service, and for an
// invalid configuration, which has its finding already.
func (m *manifestSnapshot) hasOwnChain(w *examinedWebhook) bool {
	if w.configuration != nil {
		return !w.configuration.Generated && len(w.configuration.Problems) == 0
	}
	isBundle := func(object manifests.Object) bool { return object.Kind == "ClusterServiceVersion" }
	return !slices.ContainsFunc(m.input.Objects, isBundle)
}

// findService returns the webhook's Service, or notes why it cannot.
func (m *manifestSnapshot) findService(w *examinedWebhook) *corev1.Service {
	ref := w.clientConfig.Service
	if service := m.service(ref); service != nil {
		return service
	}

	missing := w.missingService("is not in the input")
	if m.suggestService(w, missing) {
		return nil
	}
	switch {
	case isScaffold(ref) && w.crd != nil:
		w.note(missing.Try(deployTheOperator))
	case isScaffold(ref):
		missing.Severity = findings.Warning
		w.note(missing.Because("that is the scaffold's placeholder").
			Try("check what kustomize renders: whdev doctor -f config/default"))
	case len(m.services) > 0:
		missing.Severity = findings.Warning
		w.note(missing.Try("add the Service, unless it is installed apart"))
	}
	return nil
}

// leftoverFindings finds none, since nothing is installed.
func (m *manifestSnapshot) leftoverFindings(*webhook.Configuration) []findings.Finding { return nil }

// selectorFindings gives only advice, since a cluster has other namespaces too.
func (m *manifestSnapshot) selectorFindings(w *examinedWebhook) []findings.Finding {
	f, found := m.unmatchedSelector(w)
	if !found {
		return nil
	}
	f.Severity = findings.Advice
	f.Message += " in the input"
	return one(f)
}

func (m *manifestSnapshot) withPatchCommand(fix, owner string, patch []byte) string {
	return fix + "; on a cluster that has it already:\nkubectl " + patchArguments(owner, patch)
}
