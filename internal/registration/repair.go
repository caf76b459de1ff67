package registration

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration/undo"
)

// needsRepair reports whether whdev manages fields of a CRD that no run holds.
// Those make a server-side apply, such as Helm's, fail with a conflict.
func needsRepair(crd metav1.ObjectMeta) bool {
	managed := slices.ContainsFunc(crd.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == names.FieldManager && entry.Subresource == ""
	})
	return managed && Holder(crd.Annotations) == ""
}

// Repair gives up whdev's fields in those of the CRDs that need it. It returns a sentence for each that it repaired.
func Repair(ctx context.Context, client *kube.Client, crds []metav1.PartialObjectMetadata) ([]string, error) {
	var repairs []string
	var errs []error
	for _, crd := range crds {
		if !needsRepair(crd.ObjectMeta) {
			continue
		}
		if err := undo.ReleaseFields(ctx, client.API, crd.Name); err != nil {
			errs = append(errs, err)
			continue
		}
		repairs = append(repairs,
			"whdev no longer manages fields of the CRD "+crd.Name+", which made a server-side apply conflict")
	}
	return repairs, errors.Join(errs...)
}
