package audit

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
)

// scope is the objects that an audit lists.
type scope struct {
	// namespaces is nil for all.
	namespaces []string
	// isDefault says that the user has not chosen it.
	isDefault bool
}

func newScope(options Options, contextNamespace string) scope {
	switch {
	case options.AllNamespaces:
		return scope{}
	case len(options.Namespaces) == 0:
		return scope{namespaces: []string{contextNamespace}, isDefault: true}
	}
	return scope{namespaces: slices.Compact(slices.Sorted(slices.Values(options.Namespaces)))}
}

// isNamed reports whether the user has named namespaces. Of all cluster-scoped objects, only those then count.
func (s scope) isNamed() bool { return s.namespaces != nil && !s.isDefault }

func (s scope) has(r kube.Resource) bool { return r.Namespaced || r.IsNamespace() || !s.isNamed() }

// checkExists finds a misspelt namespace, whose lists would just be empty.
func (s scope) checkExists(ctx context.Context, client *kube.Client) error {
	for _, name := range s.namespaces {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf("%q cannot be a namespace's name; name one with -n, or pass -A", name)
		}
		_, err := kube.Get[metav1.PartialObjectMetadata](ctx, client, namespacePath(name))
		if apierrors.IsNotFound(err) { // a user who may not read it can still list in it
			return fmt.Errorf("context %s has no namespace %s; name another with -n, or pass -A",
				client.ContextName(), name)
		}
	}
	return nil
}

func namespacePath(name string) string { return strings.TrimSuffix("/api/v1/namespaces/"+name, "/") }

func (s scope) describe(kinds []*kind) string {
	isNamespaced := func(k *kind) bool { return k.listed.Namespaced }
	isClusterScoped := func(k *kind) bool { return !k.listed.Namespaced }
	text := "namespace " + words.List(s.namespaces)
	if len(s.namespaces) > 1 {
		text = "namespaces " + words.List(s.namespaces)
	}
	switch {
	case s.isNamed():
		return text
	case !slices.ContainsFunc(kinds, isNamespaced):
		return "the whole cluster"
	case s.namespaces == nil:
		return "all namespaces"
	case slices.ContainsFunc(kinds, isClusterScoped):
		return text + " and outside namespaces"
	}
	return text
}
