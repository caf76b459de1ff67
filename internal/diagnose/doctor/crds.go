package doctor

import (
	"maps"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
)

// crdFindings are about a CRD's versions.
func (w *world) crdFindings(crd *webhook.CRD) (all []findings.Finding) {
	stored := crd.Status.StoredVersions
	if w.installed != nil {
		if at := slices.IndexFunc(w.installed.CRDs, func(other webhook.CRD) bool { return other.Name == crd.Name }); at >= 0 {
			stored = w.installed.CRDs[at].Status.StoredVersions
		}
	}
	for _, name := range stored {
		if !slices.ContainsFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == name }) {
			all = append(all, findings.New(findings.Error, findings.StoredVersionRemoved, "objects are stored at %s, which spec.versions no longer has", name).
				Try("keep the version, rewrite every object, take it out of status.storedVersions, and only then remove it"))
		}
	}
	_, converts := webhook.ConversionClientConfig(crd)
	version, lost := unstoredFields(crd)
	switch {
	case converts && len(crd.Spec.Versions) == 1:
		all = append(all, findings.New(findings.Warning, findings.ConversionStrategyWrong, "it has a conversion webhook and only one version").Try("remove spec.conversion until there is a second"))
	case len(lost) == 0:
	case converts:
		all = append(all, findings.New(findings.Advice, findings.ConversionLossy, "%s has %s, which the storage version lacks", version, words.List(lost)).
			Try("check that the conversion webhook keeps them: whdev check"))
	default:
		all = append(all, findings.New(findings.Warning, findings.ConversionStrategyWrong, "%s has %s, which the storage version lacks, and nothing converts them", version, words.List(lost)).
			Because("with strategy None only apiVersion changes, and the rest is pruned").Try("set spec.conversion.strategy: Webhook; in kubebuilder, enable the patch in config/crd"))
	}
	return all
}

// unstoredFields finds a served version with fields that the storage version would prune.
func unstoredFields(crd *webhook.CRD) (version string, lost []string) {
	at := slices.IndexFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Storage && v.Schema != nil })
	for _, served := range crd.Spec.Versions {
		if at >= 0 && served.Served && !served.Storage && served.Schema != nil {
			if lost = lacking(served.Schema.OpenAPIV3Schema, crd.Spec.Versions[at].Schema.OpenAPIV3Schema, ""); len(lost) > 0 {
				return served.Name, lost
			}
		}
	}
	return "", nil
}

func lacking(from, in *apiextensionsv1.JSONSchemaProps, path string) (lost []string) {
	if from == nil || in == nil || in.XPreserveUnknownFields != nil && *in.XPreserveUnknownFields || in.AdditionalProperties != nil {
		return nil
	}
	if from.Items != nil && in.Items != nil {
		return lacking(from.Items.Schema, in.Items.Schema, path)
	}
	for _, name := range slices.Sorted(maps.Keys(from.Properties)) {
		if other, ok := in.Properties[name]; ok {
			lost = append(lost, lacking(new(from.Properties[name]), &other, path+name+".")...)
		} else if path != "" || name != "metadata" && name != "kind" && name != "apiVersion" {
			lost = append(lost, path+name)
		}
	}
	return lost
}
