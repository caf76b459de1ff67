package undo

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
)

// Whatever a cluster holds is input, and anyone who may create a ClusterRole
// can write a plan. So a plan only says where to look: an object is touched
// only if it carries the run's tag in its name and in its labels.

const (
	// ManagedByLabel is "whdev" on every object that a run makes.
	ManagedByLabel = "app.kubernetes.io/managed-by"
	// TagLabel says which registration of which run an object belongs to.
	TagLabel = "whdev.dev/run"

	copyMark = "--whdev-"

	mutatingResource   = "mutatingwebhookconfigurations"
	validatingResource = "validatingwebhookconfigurations"
)

var (
	tagForm  = regexp.MustCompile(`^[a-z0-9]{6}(-[0-9]+)?$`)
	nameForm = regexp.MustCompile(`^[a-z0-9][-a-z0-9.]*$`)
)

// IsTag reports whether a run could have the tag.
func IsTag(tag string) bool { return tagForm.MatchString(tag) }

// Labels mark an object as one of a registration's.
func Labels(tag string) map[string]string {
	return map[string]string{ManagedByLabel: "whdev", TagLabel: tag}
}

// TagIn returns the tag in the labels of an object that whdev made, and "" for any other.
func TagIn(labels map[string]string) string {
	if labels[ManagedByLabel] != "whdev" || !IsTag(labels[TagLabel]) {
		return ""
	}
	return labels[TagLabel]
}

// IsCopy tells a copy or a twin from a probe.
func IsCopy(name string) bool { return strings.Contains(name, copyMark) }

// CopyName sorts right after the original, which keeps the order of mutations.
func CopyName(original, tag string) string {
	suffix := copyMark + tag
	return strings.TrimRight(original[:min(len(original), 253-len(suffix))], ".") + suffix
}

// isConfiguration reports whether Path leads to one configuration, and nothing else.
func (r Ref) isConfiguration() bool {
	knownResource := r.Resource == mutatingResource || r.Resource == validatingResource
	return knownResource && nameForm.MatchString(r.Name)
}

func (r Ref) isNamedFor(tag string) bool {
	return r.Name == NamePrefix+tag || strings.HasSuffix(r.Name, copyMark+tag)
}

// Own returns the part of the plan that a run could have written, and names the rest.
func (p Plan) Own() (own Plan, foreign []string) {
	own = Plan{Version: p.Version, Tag: p.Tag}
	for _, intercept := range p.Intercepts {
		if intercept.Original.isConfiguration() && intercept.Twin == CopyName(intercept.Original.Name, p.Tag) {
			own.Intercepts = append(own.Intercepts, intercept)
		} else {
			foreign = append(foreign, intercept.TwinRef().String())
		}
	}
	for _, ref := range p.Configurations {
		if ref.isConfiguration() && ref.isNamedFor(p.Tag) {
			own.Configurations = append(own.Configurations, ref)
		} else {
			foreign = append(foreign, ref.String())
		}
	}
	for _, name := range p.CRDs {
		if nameForm.MatchString(name) {
			own.CRDs = append(own.CRDs, name)
		} else {
			foreign = append(foreign, "crd/"+name)
		}
	}
	return own, foreign
}

// deleteOwned deletes the object at path if it has the run's labels.
func (a API) deleteOwned(ctx context.Context, path, tag string) error {
	stored, err := get[struct{ Metadata metadata }](ctx, a, path)
	if err == nil && TagIn(stored.Metadata.Labels) == tag {
		// The precondition spares another object that has taken the name since.
		options, _ := json.Marshal(map[string]map[string]string{"preconditions": {"uid": stored.Metadata.UID}}) // plain data
		_, err = a.do(ctx, http.MethodDelete, path, options)
	}
	if err != nil && !HasCode(err, http.StatusNotFound) {
		return fmt.Errorf("deleting %s: %w", path, err)
	}
	return nil
}
