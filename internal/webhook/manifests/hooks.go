package manifests

import (
	"slices"
	"strings"
)

// hookAnnotation lists the points in a release's life at which Helm creates an object.
const hookAnnotation = "helm.sh/hook"

// phase orders the copies of an object: the latest is the one that an installed release has.
type phase int

const (
	notOnInstall phase = iota - 2
	beforeInstall
	onInstall
	afterInstall
)

func phaseOf(hooks string) phase {
	switch {
	case hooks == "":
		return onInstall
	case strings.Contains(hooks, "post-install"), strings.Contains(hooks, "post-upgrade"):
		return afterInstall
	case strings.Contains(hooks, "pre-install"), strings.Contains(hooks, "pre-upgrade"):
		return beforeInstall
	}
	return notOnInstall
}

// withoutReplaced leaves out each object that Helm would replace by another copy of it.
func withoutReplaced(objects []Object) []Object {
	type identity struct{ group, kind, namespace, name string }
	identityOf := func(o Object) identity { return identity{o.GroupVersionKind().Group, o.Kind, o.Namespace, o.Name} }

	latest := map[identity]phase{}
	for _, object := range objects {
		if other, isRepeat := latest[identityOf(object)]; !isRepeat || object.phase > other {
			latest[identityOf(object)] = object.phase
		}
	}
	return slices.DeleteFunc(objects, func(o Object) bool { return o.phase < latest[identityOf(o)] })
}
