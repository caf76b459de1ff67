package workload

import (
	"fmt"
	"path"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Kind is a kind of workload.
type Kind string

// The kinds, in the order in which they are looked for.
const (
	Deployment  Kind = "Deployment"
	StatefulSet Kind = "StatefulSet"
	DaemonSet   Kind = "DaemonSet"
)

func kinds() []Kind { return []Kind{Deployment, StatefulSet, DaemonSet} }

// Resource is where the API serves the kind.
func (k Kind) Resource() schema.GroupVersionResource {
	return appsv1.SchemeGroupVersion.WithResource(k.resource())
}

// resource is the kind's name in a path of the API.
func (k Kind) resource() string { return strings.ToLower(string(k)) + "s" }

func (k Kind) shortName() string {
	return map[Kind]string{Deployment: "deploy", StatefulSet: "sts", DaemonSet: "ds"}[k]
}

// kindCalled reads the names that kubectl takes: deploy, deployment, deployments.apps.
func kindCalled(name string) (Kind, bool) {
	name = strings.TrimSuffix(strings.ToLower(name), ".apps")
	for _, kind := range kinds() {
		if name == kind.shortName() || name == kind.resource() || name+"s" == kind.resource() {
			return kind, true
		}
	}
	return "", false
}

// Ref names a workload. Its Namespace is empty where the user left that open.
type Ref struct {
	Kind            Kind
	Namespace, Name string
}

// IsRef reports whether text begins with a kind of workload and a slash.
func IsRef(text string) bool {
	kindName, _, hasSlash := strings.Cut(text, "/")
	_, isKind := kindCalled(kindName)
	return hasSlash && isKind
}

// ParseRef reads KIND/NAME or KIND/NAMESPACE/NAME.
func ParseRef(text string) (Ref, error) {
	kindName, rest, _ := strings.Cut(text, "/")
	kind, isKind := kindCalled(kindName)
	ref := Ref{Kind: kind, Name: rest}
	isValid := isKind
	if namespace, name, hasNamespace := strings.Cut(rest, "/"); hasNamespace {
		ref.Namespace = namespace
		ref.Name = name
		isValid = isValid && len(validation.IsDNS1123Label(namespace)) == 0
	}
	if !isValid || len(validation.IsDNS1123Subdomain(ref.Name)) > 0 {
		return Ref{}, fmt.Errorf("%q names no workload; write deploy/NAME or deploy/NAMESPACE/NAME, "+
			"or the same with sts or ds", text)
	}
	return ref, nil
}

// String is the form that ParseRef reads.
func (r Ref) String() string { return path.Join(r.Kind.shortName(), r.Namespace, r.Name) }

// Describe names the workload in a sentence.
func (r Ref) Describe() string {
	return fmt.Sprintf("the %s %s", r.Kind, path.Join(r.Namespace, r.Name))
}

// includes reports whether a whole Ref is one that r may stand for.
func (r Ref) includes(whole Ref) bool {
	isInNamespace := r.Namespace == "" || r.Namespace == whole.Namespace
	return isInNamespace && r.Kind == whole.Kind && r.Name == whole.Name
}
