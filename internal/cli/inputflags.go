package cli

import (
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/webhook/manifests"
)

// inputFlags name the manifests of "whdev up".
func inputFlags(flags *pflag.FlagSet, sources *manifests.Sources) {
	flags.StringArrayVarP(&sources.Files, "filename", "f", nil,
		"a `file`, directory, kustomization or - with the webhooks; repeatable (default: the kubebuilder project)")
	flags.StringArrayVar(&sources.Mutate, "mutate", nil,
		"a mutating webhook without a manifest, as `RESOURCE=PATH`: pods=/mutate")
	flags.StringArrayVar(&sources.Validate, "validate", nil,
		"a validating one, as `RESOURCE=PATH`: deployments.apps=/check")
}
