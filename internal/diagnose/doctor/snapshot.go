package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/match"
)

// snapshot is what manifests and a cluster both show: the webhooks, and the objects around them.
type snapshot struct {
	source source

	configurations []webhook.Configuration
	crds           []webhook.CRD
	services       []corev1.Service
	namespaces     []corev1.Namespace

	discovery *kube.Discovery
	// exactDiscovery is false where discovery lacks what others may install.
	exactDiscovery bool
	// pendingCRDs come with the webhooks, and discovery may lack them.
	pendingCRDs []webhook.CRD
	// absent are the resources that one finding covers, in place of one each.
	absent []string
	// appliedOver is what the configurations and CRDs would replace, if that is known.
	appliedOver Installed

	// general are the findings that are about no webhook.
	general []findings.Finding
	servers memo[*server]
	matcher func() *match.Matcher
}

// source is what manifestSnapshot and clusterSnapshot each do in their own way.
type source interface {
	// checkCalls notes in each chosen webhook what would keep calls from succeeding.
	checkCalls(ctx context.Context, all, chosen []*examinedWebhook)
	// leftoverFindings are about a configuration that an earlier installation may have left.
	leftoverFindings(c *webhook.Configuration) []findings.Finding
	// selectorFindings are about a namespaceSelector that matches none of the namespaces.
	selectorFindings(w *examinedWebhook) []findings.Finding
	// withPatchCommand ends a fix with the command that applies a JSON patch to owner.
	withPatchCommand(fix, owner string, patch []byte) string
}

func newSnapshot(from source) *snapshot {
	s := &snapshot{source: from}
	noOpinion := func(context.Context, authorizer.Attributes) (authorizer.Decision, string, error) {
		return authorizer.DecisionNoOpinion, "", nil
	}
	// It is made at its first use, when discovery has been set.
	s.matcher = sync.OnceValue(func() *match.Matcher { return match.NewMatcher(s.discovery, noOpinion) })
	return s
}

// webhooks lists the admission webhooks and then the conversion webhooks, with nothing noted yet.
func (s *snapshot) webhooks() (all []*examinedWebhook) {
	for i := range s.configurations {
		c := &s.configurations[i]
		for j := range c.Webhooks {
			all = append(all, &examinedWebhook{
				owner:         c.String(),
				meta:          c.ObjectMeta,
				clientConfig:  c.Webhooks[j].ClientConfig,
				pointer:       fmt.Sprintf("/webhooks/%d/clientConfig", j),
				configuration: c,
				admission:     &c.Webhooks[j],
			})
		}
	}
	for i := range s.crds {
		crd := &s.crds[i]
		if clientConfig, ok := webhook.ConversionClientConfig(crd); ok {
			all = append(all, &examinedWebhook{
				owner:        "crd/" + crd.Name,
				meta:         crd.ObjectMeta,
				clientConfig: clientConfig,
				pointer:      "/spec/conversion/webhook/clientConfig",
				crd:          crd,
			})
		}
	}
	return all
}

// service returns the Service that ref names, or nil. Ref may be nil too.
func (s *snapshot) service(ref *admissionv1.ServiceReference) *corev1.Service {
	for i := range s.services {
		if refersTo(ref, &s.services[i]) {
			return &s.services[i]
		}
	}
	return nil
}

func refersTo(ref *admissionv1.ServiceReference, service *corev1.Service) bool {
	return ref != nil && ref.Name == service.Name && sameNamespace(ref.Namespace, service.Namespace)
}

// sameNamespace lets an object without one, as a chart renders it, be in any.
func sameNamespace(a, b string) bool { return a == b || a == "" || b == "" }

// resource returns the zero Resource for one that is not served. No rule but "*" covers that.
func (s *snapshot) resource(group, name string) kube.Resource {
	found, _ := s.discovery.Find(func(r kube.Resource) bool { return r.Group == group && r.Name() == name })
	return found
}

func (s *snapshot) namespaceLabels(name string) map[string]string {
	labels := map[string]string{corev1.LabelMetadataName: name}
	if at := slices.IndexFunc(s.namespaces, func(n corev1.Namespace) bool { return n.Name == name }); at >= 0 {
		maps.Copy(labels, s.namespaces[at].Labels)
	}
	return labels
}

// isCalled reports whether an admission webhook would get the request.
func (s *snapshot) isCalled(ctx context.Context, w *examinedWebhook, request match.Request) bool {
	return s.matcher().Decide(ctx, w.admission, request).Called
}
