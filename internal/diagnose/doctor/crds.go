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
func (s *snapshot) crdFindings(crd *webhook.CRD) []findings.Finding {
	return slices.Concat(s.storedVersionFindings(crd), strategyFindings(crd))
}

func (s *snapshot) storedVersionFindings(crd *webhook.CRD) (all []findings.Finding) {
	stored := crd.Status.StoredVersions
	for _, installed := range s.appliedOver.CRDs {
		if installed.Name == crd.Name {
			stored = installed.Status.StoredVersions
		}
	}

	for _, name := range stored {
		if !slices.ContainsFunc(crd.Spec.Versions, func(v crdVersion) bool { return v.Name == name }) {
			all = append(all, findings.New(findings.Error, findings.StoredVersionRemoved,
				"objects are stored at %s, which spec.versions no longer has", name).
				Try("keep the version, rewrite every object, take it out of status.storedVersions, "+
					"and only then remove it"))
		}
	}
	return all
}

func strategyFindings(crd *webhook.CRD) []findings.Finding {
	_, converts := webhook.ConversionClientConfig(crd)
	if converts && len(crd.Spec.Versions) == 1 {
		return one(findings.New(findings.Warning, findings.ConversionStrategyWrong,
			"it has a conversion webhook and only one version").
			Try("remove spec.conversion until there is a second"))
	}

	version, lost := unstoredFields(crd)
	switch {
	case len(lost) == 0:
		return nil
	case converts:
		return one(findings.New(findings.Advice, findings.ConversionLossy,
			"%s has %s, which the storage version lacks", version, words.List(lost)).
			Try("check that the conversion webhook keeps them: whdev check"))
	}
	return one(findings.New(findings.Warning, findings.ConversionStrategyWrong,
		"%s has %s, which the storage version lacks, and nothing converts them", version, words.List(lost)).
		Because("with strategy None only apiVersion changes, and the rest is pruned").
		Try("set spec.conversion.strategy: Webhook; in kubebuilder, enable the patch in config/crd"))
}

type crdVersion = apiextensionsv1.CustomResourceDefinitionVersion

// unstoredFields finds a served version with fields that the storage version would prune.
func unstoredFields(crd *webhook.CRD) (version string, lost []string) {
	at := slices.IndexFunc(crd.Spec.Versions, func(v crdVersion) bool { return v.Storage && v.Schema != nil })
	if at < 0 {
		return "", nil
	}
	storage := crd.Spec.Versions[at].Schema.OpenAPIV3Schema

	for _, other := range crd.Spec.Versions {
		if !other.Served || other.Storage || other.Schema == nil {
			continue
		}
		if pruned := prunedFields(other.Schema.OpenAPIV3Schema, storage, ""); len(pruned) > 0 {
			return other.Name, pruned
		}
	}
	return "", nil
}

// prunedFields lists the fields of the served schema that the storage schema has no place for.
func prunedFields(served, storage *apiextensionsv1.JSONSchemaProps, prefix string) (pruned []string) {
	if served == nil || storage == nil {
		return nil
	}
	preservesUnknown := storage.XPreserveUnknownFields != nil && *storage.XPreserveUnknownFields
	if preservesUnknown || storage.AdditionalProperties != nil {
		return nil
	}
	if served.Items != nil && storage.Items != nil {
		return prunedFields(served.Items.Schema, storage.Items.Schema, prefix)
	}

	for _, name := range slices.Sorted(maps.Keys(served.Properties)) {
		alwaysKept := prefix == "" && slices.Contains([]string{"apiVersion", "kind", "metadata"}, name)
		if stored, ok := storage.Properties[name]; ok {
			pruned = append(pruned, prunedFields(new(served.Properties[name]), &stored, prefix+name+".")...)
		} else if !alwaysKept {
			pruned = append(pruned, prefix+name)
		}
	}
	return pruned
}
