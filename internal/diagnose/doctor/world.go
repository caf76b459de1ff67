package doctor

import (
	"context"
	"encoding/json"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/internal/webhook/match"
)

// world is what can be seen around the webhooks: the other objects of an
// input, or a cluster. The checks are the same for both.
type world struct {
	configurations []webhook.Configuration
	crds           []webhook.CRD
	services       []corev1.Service
	namespaces     []corev1.Namespace
	discovery      *kube.Discovery
	// exactDiscovery is false where the catalog lacks what others may install.
	exactDiscovery bool
	matcher        func() *match.Matcher

	// Of an input:
	input     *manifests.Input
	workloads []Workload
	installed *Installed

	// Of a cluster:
	client *kube.Client
	// servicesListed is false where each Service must be asked for by name.
	servicesListed bool
	backends       sync.Map // a function that gives the *server, for each backend
	general        []findings.Finding
}

// Installed is what a cluster holds that an input would replace.
type Installed struct {
	Configurations []webhook.Configuration
	CRDs           []webhook.CRD
}

// ReadInstalled reads it.
func ReadInstalled(ctx context.Context, client *kube.Client) (*Installed, error) {
	configurations, err := inventory.Configurations(ctx, client)
	if err != nil {
		return nil, err
	}
	crds, err := kube.Get[struct{ Items []webhook.CRD }](ctx, client, names.CRDsPath)
	if err != nil {
		return nil, err
	}
	return &Installed{configurations, crds.Items}, nil
}

// Workload makes pods.
type Workload struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas *int32
		Template corev1.PodTemplateSpec
	}
}

func (w *world) withMatcher() *world {
	w.matcher = sync.OnceValue(func() *match.Matcher {
		return match.NewMatcher(w.discovery, func(context.Context, authorizer.Attributes) (authorizer.Decision, string, error) {
			return authorizer.DecisionNoOpinion, "", nil
		})
	})
	return w
}

func fromInput(input *manifests.Input) *world {
	w := &world{
		input: input, configurations: input.Configurations, crds: input.CRDs, discovery: kube.BuiltIn().With(input.CRDs),
		services: manifests.ObjectsOf[corev1.Service](input, "Service"), namespaces: manifests.ObjectsOf[corev1.Namespace](input, "Namespace"),
	}
	for _, kind := range []string{"Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"} {
		w.workloads = append(w.workloads, manifests.ObjectsOf[Workload](input, kind)...)
	}
	for _, pod := range manifests.ObjectsOf[corev1.Pod](input, "Pod") {
		w.workloads = append(w.workloads, workloadOf(&pod))
	}
	return w.withMatcher()
}

func fromCluster(ctx context.Context, client *kube.Client, survey inventory.Inventory) (*world, error) {
	w := &world{client: client, exactDiscovery: true}
	var discoveryErr, crdsErr error
	var reads sync.WaitGroup
	reads.Go(func() { w.discovery, discoveryErr = client.Discover(ctx) })
	reads.Go(func() {
		var crds *struct{ Items []webhook.CRD }
		if crds, crdsErr = kube.Get[struct{ Items []webhook.CRD }](ctx, client, names.CRDsPath); crdsErr == nil {
			w.crds = crds.Items
		}
	})
	reads.Go(func() {
		if services, err := client.CoreV1().Services("").List(ctx, metav1.ListOptions{}); err == nil {
			w.services, w.servicesListed = services.Items, true
		}
	})
	reads.Go(func() {
		if namespaces, err := client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{}); err == nil {
			w.namespaces = namespaces.Items
		}
	})
	reads.Wait()
	if crdsErr != nil {
		w.general = append(w.general, notChecked("the CRDs' conversion webhooks", crdsErr))
	}
	// A run's own objects are judged by the run.
	w.configurations = slices.DeleteFunc(survey.Configurations, func(c webhook.Configuration) bool { return names.GenerationIn(c.Labels) != "" })
	w.crds = slices.DeleteFunc(w.crds, func(crd webhook.CRD) bool { return crd.Annotations[names.RedirectAnnotation] != "" })
	for _, run := range survey.Runs {
		if !run.Alive {
			w.general = append(w.general, findings.New(findings.Error, findings.StaleConfig, "this run of whdev is dead, and its webhooks are still registered").
				Try("whdev down").About("run "+run.ID()))
		}
	}
	return w.withMatcher(), discoveryErr
}

func notChecked(what string, cause error) findings.Finding {
	return findings.New(findings.Advice, findings.NotChecked, "not checked: %s", what).Because("%v", cause).Try("run whdev doctor as a user who may do that")
}

// sameNamespace lets an object without one, as a chart renders it, be in any.
func sameNamespace(a, b string) bool { return a == b || a == "" || b == "" }

func workloadOf(pod *corev1.Pod) Workload {
	w := Workload{TypeMeta: metav1.TypeMeta{Kind: "Pod"}, ObjectMeta: pod.ObjectMeta}
	w.Spec.Template = corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
	return w
}

func selected(service *corev1.Service, workloads []Workload) []Workload {
	return slices.DeleteFunc(slices.Clone(workloads), func(w Workload) bool {
		return len(service.Spec.Selector) == 0 || !sameNamespace(w.Namespace, service.Namespace) ||
			!labels.Set(service.Spec.Selector).AsSelector().Matches(labels.Set(w.Spec.Template.Labels))
	})
}

// Servers returns the input's Deployments that serve the chosen webhooks, or
// its only Deployment where no Service tells.
func Servers(input *manifests.Input, only []string) (servers []Workload) {
	selection, _ := input.Select(only) // its errors are reported where the input is read
	w := fromInput(input)
	w.configurations, w.crds = selection.Configurations, selection.Converted
	deployments := slices.DeleteFunc(w.workloads, func(one Workload) bool { return one.Kind != "Deployment" })
	for _, c := range w.callers() {
		if service := w.knownService(c.to.Service); service != nil {
			servers = append(servers, selected(service, deployments)...)
		}
	}
	if len(servers) == 0 && len(deployments) == 1 {
		return deployments
	}
	return slices.CompactFunc(servers, func(a, b Workload) bool { return a.Name == b.Name })
}

func (w *world) policies(ctx context.Context, namespace string) []networkingv1.NetworkPolicy {
	if w.client == nil {
		return slices.DeleteFunc(manifests.ObjectsOf[networkingv1.NetworkPolicy](w.input, "NetworkPolicy"), func(p networkingv1.NetworkPolicy) bool {
			return !sameNamespace(p.Namespace, namespace)
		})
	}
	policies, err := w.client.NetworkingV1().NetworkPolicies(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil // the dry run tells whether calls get through
	}
	return policies.Items
}

// certificate is cert-manager's.
type certificate struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct{ DNSNames []string }
	Status            struct{ Conditions []metav1.Condition }
}

// mayFillBundles reports whether anything in the input has the right to write a caBundle.
func (w *world) mayFillBundles(resource string) bool {
	return slices.ContainsFunc(w.input.Objects, func(object manifests.Object) bool {
		var role rbacv1.ClusterRole
		return object.Kind == "ClusterRole" && json.Unmarshal(object.JSON, &role) == nil && slices.ContainsFunc(role.Rules, func(rule rbacv1.PolicyRule) bool {
			return (slices.Contains(rule.Resources, resource) || slices.Contains(rule.Resources, "*")) &&
				slices.ContainsFunc(rule.Verbs, func(verb string) bool { return verb == "update" || verb == "patch" || verb == "*" })
		})
	})
}
