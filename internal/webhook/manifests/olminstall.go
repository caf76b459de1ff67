package manifests

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/whdev/whdev/internal/webhook"
)

// olmNamespace is where OLM installs an operator for all namespaces. A bundle names none.
const olmNamespace = "operators"

// installStrategy is what a ClusterServiceVersion has OLM create.
type installStrategy struct {
	Deployments []struct {
		Name  string
		Label map[string]string
		Spec  appsv1.DeploymentSpec
	}
	Permissions, ClusterPermissions []permissions
}

type permissions struct {
	ServiceAccountName string
	Rules              []rbacv1.PolicyRule
}

func olmServiceName(deployment string) string {
	return strings.ReplaceAll(deployment, ".", "-") + "-service"
}

func inOLMNamespace(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: olmNamespace}
}

// objects are the Deployments, a Service for each that serves webhooks, and the accounts with their roles.
func (s installStrategy) objects(definitions []webhookDefinition) (all []runtime.Object) {
	for _, given := range s.Deployments {
		deployment := &appsv1.Deployment{
			TypeMeta:   metav1.TypeMeta{APIVersion: appsv1.SchemeGroupVersion.String(), Kind: "Deployment"},
			ObjectMeta: inOLMNamespace(given.Name),
			Spec:       given.Spec,
		}
		deployment.Labels = given.Label
		all = append(all, deployment)

		isServed := func(d webhookDefinition) bool { return d.DeploymentName == given.Name }
		if at := slices.IndexFunc(definitions, isServed); at >= 0 {
			all = append(all, definitions[at].serviceFor(deployment))
		}
	}
	return append(all, s.accounts()...)
}

func (d webhookDefinition) serviceFor(deployment *appsv1.Deployment) *corev1.Service {
	containerPort := intstr.FromInt32(cmp.Or(d.ContainerPort, webhook.DefaultPort))
	port := corev1.ServicePort{Port: webhook.DefaultPort, TargetPort: cmp.Or(d.TargetPort, containerPort)}
	return &corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: inOLMNamespace(olmServiceName(deployment.Name)),
		Spec: corev1.ServiceSpec{
			Selector: deployment.Spec.Template.Labels,
			Ports:    []corev1.ServicePort{port},
		},
	}
}

// accounts gives each ServiceAccount one Role and one ClusterRole.
func (s installStrategy) accounts() (all []runtime.Object) {
	var names []string
	for _, granted := range slices.Concat(s.Permissions, s.ClusterPermissions) {
		names = append(names, granted.ServiceAccountName)
	}
	slices.Sort(names)

	for _, name := range slices.Compact(names) {
		namespaced := inOLMNamespace(name)
		clusterWide := metav1.ObjectMeta{Name: olmNamespace + "-" + name}
		subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: name, Namespace: olmNamespace}}
		all = append(all,
			&corev1.ServiceAccount{
				TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: rbacv1.ServiceAccountKind},
				ObjectMeta: namespaced,
			},
			&rbacv1.Role{TypeMeta: rbacKind("Role"), ObjectMeta: namespaced, Rules: rulesOf(name, s.Permissions)},
			&rbacv1.RoleBinding{
				TypeMeta: rbacKind("RoleBinding"), ObjectMeta: namespaced, Subjects: subjects,
				RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: name},
			},
			&rbacv1.ClusterRole{
				TypeMeta: rbacKind("ClusterRole"), ObjectMeta: clusterWide, Rules: rulesOf(name, s.ClusterPermissions),
			},
			&rbacv1.ClusterRoleBinding{
				TypeMeta: rbacKind("ClusterRoleBinding"), ObjectMeta: clusterWide, Subjects: subjects,
				RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: clusterWide.Name},
			},
		)
	}
	return all
}

func rbacKind(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
}

func rulesOf(account string, all []permissions) (rules []rbacv1.PolicyRule) {
	for _, granted := range all {
		if granted.ServiceAccountName == account {
			rules = append(rules, granted.Rules...)
		}
	}
	return rules
}
