// Package names has the names, labels and annotations that whdev gives to objects in a
// cluster. They are stored formats: a later whdev must still find what an earlier one wrote.
// It imports only the standard library, because the relay uses it.
package names

import (
	"fmt"
	"regexp"
	"strings"
)

const (
	// FieldManager is the name under which whdev writes.
	FieldManager = "whdev"

	// SetupUser is the one whose requests meet no admission webhook in a sandbox.
	SetupUser = "whdev-setup"

	// RunPrefix and a generation name a run's owner ClusterRole, namespace, relay and probes.
	RunPrefix = "whdev-run-"
	// copyMark stands between the name of a webhook configuration and the generation of its copy.
	copyMark = "--whdev-"
	// maxNameLength is the limit of a DNS subdomain name.
	maxNameLength = 253

	// ManagedByLabel is "whdev" on every object that a run makes.
	ManagedByLabel = "app.kubernetes.io/managed-by"
	// GenerationLabel says which generation of which run an object belongs to.
	GenerationLabel = "whdev.dev/run"

	// PlanAnnotation holds an undo plan: all of it on the owner ClusterRole, and its own
	// part on an intercepting copy.
	PlanAnnotation = "whdev.dev/undo"
	// RedirectAnnotation records, on a CRD, how a run changed its conversion.
	RedirectAnnotation = "whdev.dev/conversion"
	// ClaimPrefix and a generation make the annotation by which a run claims a scope on an
	// installed configuration. The matchCondition that excludes that scope has the same name.
	ClaimPrefix = "whdev.dev/intercept-"
	// InterceptFinalizer keeps an intercepting copy in force until the installed configuration
	// has lost its exclusion, even if someone deletes the copy.
	InterceptFinalizer = "whdev.dev/remove-exclusion-first"
	// ScopeCondition names the matchCondition that keeps a copy to its run's scope.
	ScopeCondition = "whdev.dev/scope"
)

var generationForm = regexp.MustCompile(`^[a-z0-9]{6}(-[0-9]+)?$`)

// Generation names the nth set of objects of a run: "k3x9qa", then "k3x9qa-2". A run that
// rebuilds takes the next one, so that a late clean-up of the old objects cannot hit the new ones.
func Generation(runID string, n int) string {
	if n == 1 {
		return runID
	}
	return fmt.Sprintf("%s-%d", runID, n)
}

// RunID returns the run that a generation belongs to.
func RunID(generation string) string {
	id, _, _ := strings.Cut(generation, "-")
	return id
}

// IsGeneration reports whether text has the form of a generation.
func IsGeneration(text string) bool { return generationForm.MatchString(text) }

// Labels mark an object as one of a generation's.
func Labels(generation string) map[string]string {
	return map[string]string{ManagedByLabel: "whdev", GenerationLabel: generation}
}

// GenerationIn returns the generation in the labels of an object that whdev made, and "" for any other.
func GenerationIn(labels map[string]string) string {
	if labels[ManagedByLabel] != "whdev" || !IsGeneration(labels[GenerationLabel]) {
		return ""
	}
	return labels[GenerationLabel]
}

// CopyName names a generation's copy of a webhook configuration. It sorts right after the
// original, which keeps the order of mutations.
func CopyName(original, generation string) string {
	suffix := copyMark + generation
	kept := original[:min(len(original), maxNameLength-len(suffix))]
	return strings.TrimRight(kept, ".") + suffix
}

// IsCopy tells the name of a copy, intercepting or not, from that of a probe.
func IsCopy(name string) bool { return strings.Contains(name, copyMark) }
