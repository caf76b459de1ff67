package manifests

import (
	"errors"

	"github.com/whdev/whdev/internal/webhook"
)

// Sources are the flags that name an input.
type Sources struct {
	Files            []string
	Mutate, Validate []string
}

// Empty reports whether nothing is named.
func (s Sources) Empty() bool { return len(s.Files)+len(s.Mutate)+len(s.Validate) == 0 }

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
	in, err := r.Read(s.Files)
	if err != nil {
		return in, err
	}
	mutateErr := in.AddShorthand(webhook.MutatingKind, s.Mutate)
	validateErr := in.AddShorthand(webhook.ValidatingKind, s.Validate)
	return in, errors.Join(mutateErr, validateErr)
}
