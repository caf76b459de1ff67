package doctor

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
)

// examinedWebhook is an admission webhook or a CRD's conversion webhook, with what was found about it.
type examinedWebhook struct {
	// owner is the configuration or the CRD, as kubectl names it, and meta is its metadata.
	owner        string
	meta         metav1.ObjectMeta
	clientConfig admissionv1.WebhookClientConfig
	// pointer leads to the clientConfig within the owner.
	pointer string

	// Either configuration and admission are set, or crd is.
	configuration *webhook.Configuration
	admission     *webhook.Webhook
	crd           *webhook.CRD

	observations []observation
	// rootCause is set if calls cannot succeed.
	rootCause *observation
}

// observation is a finding, with what doctor's later steps must know of it.
type observation struct {
	findings.Finding
	// patch mends it, unless it is zero. The report turns it into a kubectl command.
	patch clientConfigPatch
	// portLooksClosed marks a refused port-forward, which a dry run can prove harmless.
	portLooksClosed bool
}

func (w *examinedWebhook) subject() string {
	if w.admission == nil || w.admission.Name == w.meta.Name {
		return w.owner
	}
	return w.owner + " (" + w.admission.Name + ")"
}

func (w *examinedWebhook) isNamed(name string) bool {
	if name == "" || name == w.meta.Name || strings.EqualFold(name, w.owner) {
		return true
	}
	return w.admission != nil && name == w.admission.Name
}

func (w *examinedWebhook) isBroken() bool { return w.rootCause != nil }

// failsClosed reports whether it is an admission webhook whose failure fails the request.
func (w *examinedWebhook) failsClosed() bool {
	return w.admission != nil && webhook.FailsClosed(w.admission)
}

// observe takes what is about calls. The first error is the root cause.
func (w *examinedWebhook) observe(all ...observation) {
	for _, o := range all {
		if o.Severity == findings.Error && !w.isBroken() {
			w.rootCause = &o
		}
		w.observations = append(w.observations, o)
	}
}

// note is observe for plain findings.
func (w *examinedWebhook) note(all ...findings.Finding) {
	for _, f := range all {
		w.observe(observation{Finding: f})
	}
}

// remark takes findings that do not keep calls from succeeding, whatever their severity.
func (w *examinedWebhook) remark(all ...findings.Finding) {
	for _, f := range all {
		w.observations = append(w.observations, observation{Finding: f})
	}
}

// retract takes back the root cause, and whatever else is wrong.
func (w *examinedWebhook) retract(wrong func(observation) bool) {
	w.observations = slices.DeleteFunc(w.observations, wrong)
	w.rootCause = nil
}

func one(f findings.Finding) []findings.Finding { return []findings.Finding{f} }
