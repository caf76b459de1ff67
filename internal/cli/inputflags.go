package cli

import (
	"slices"

	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/webhook/manifests"
)

// inputFlags name the manifests of "whdev up".
func inputFlags(flags *pflag.FlagSet, sources *manifests.Sources) {
	flags.StringArrayVarP(&sources.Files, "filename", "f", nil,
		"a `file`, directory, kustomization, Helm chart or - with the webhooks; repeatable "+
			"(default: the kubebuilder project)")
	helmFlags(flags, &sources.Helm)
	flags.StringArrayVar(&sources.Mutate, "mutate", nil,
		"a mutating webhook without a manifest, as `RESOURCE=PATH`: pods=/mutate")
	flags.StringArrayVar(&sources.Validate, "validate", nil,
		"a validating one, as `RESOURCE=PATH`: deployments.apps=/check")
	flags.StringVar(&sources.ReviewVersion, "review-version", "",
		"the `version` of AdmissionReview that those two are sent: v1 or v1beta1 (default v1)")
}

// helmFlags go with every flag that can name a chart.
func helmFlags(flags *pflag.FlagSet, helm *manifests.Helm) {
	flags.StringArrayVar(&helm.Values, "values", nil, "a `file` with values for the chart; repeatable")
	flags.StringArrayVar(&helm.Set, "set", nil, "a value for the chart, as `KEY=VALUE`; repeatable")
	flags.StringVar(&helm.Release, "release", "",
		"render the chart as the release `[NAMESPACE/]NAME` (default: the chart's name for both)")
}

// overruledInputs names the keys of whdev.yaml that belong to an input which the command line has replaced.
func overruledInputs(given *pflag.FlagSet) (overruled []string) {
	files, _ := given.GetStringArray("filename") // the flag is of that type
	hasShorthand := given.Changed("mutate") || given.Changed("validate")
	// The file's webhooks would answer for real, which nobody expects of a shadow.
	shadowed, _ := given.GetStringSlice("shadow") // not every command has the flag
	if len(files) == 0 && !hasShorthand && len(shadowed) == 0 {
		return nil
	}

	overruled = []string{"filename", "mutate", "validate"}
	if !hasShorthand {
		overruled = append(overruled, "review-version")
	}
	if !slices.ContainsFunc(files, manifests.IsChart) {
		overruled = append(overruled, "values", "set", "release")
	}
	return overruled
}
