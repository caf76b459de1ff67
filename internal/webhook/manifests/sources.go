package manifests

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/whdev/whdev/internal/webhook"
)

// Sources are the flags that name an input.
type Sources struct {
	Files            []string
	Helm             Helm
	Mutate, Validate []string
	// ReviewVersion is what the webhooks of Mutate and Validate are sent. Empty means v1.
	ReviewVersion string
}

// Empty reports whether nothing is named.
func (s Sources) Empty() bool { return len(s.Files)+len(s.Mutate)+len(s.Validate) == 0 }

// CheckSources refuses flags that are wrong, or that would have no effect.
func (s Sources) CheckSources() error {
	switch {
	case !slices.Contains([]string{"", "v1", "v1beta1"}, s.ReviewVersion):
		return fmt.Errorf("--review-version %q: write v1 or v1beta1", s.ReviewVersion)
	case s.ReviewVersion != "" && len(s.Mutate)+len(s.Validate) == 0:
		return errors.New("--review-version is for --mutate and --validate; a manifest has admissionReviewVersions")
	}
	return s.Helm.Check(s.Files)
}

// OrProject falls back on the project in the working directory.
func (s Sources) OrProject() (Sources, error) {
	if !s.Empty() {
		return s, nil
	}
	dir, err := FindProject()
	return Sources{Files: []string{dir}}, err
}

// Load reads all the sources. As Read does, it returns an input even with an error.
func (r Reader) Load(s Sources) (*Input, error) {
	in, err := r.WithHelm(s.Helm).Read(s.Files)
	if err != nil {
		return in, err
	}
	version := cmp.Or(s.ReviewVersion, "v1")
	mutateErr := in.addShorthand(webhook.MutatingKind, s.Mutate, version)
	validateErr := in.addShorthand(webhook.ValidatingKind, s.Validate, version)
	return in, errors.Join(mutateErr, validateErr)
}
