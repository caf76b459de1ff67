package undo

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
)

// NoteManagers records who manages the fields that the redirect is about to change.
func (r *Redirect) NoteManagers(crd *CRD) {
	changed := []field{conversionField, versionsField}
	for key := range r.Annotations {
		changed = append(changed, annotationField(key))
	}
	r.Managers = managersOf(crd.Metadata.ManagedFields, changed...)
}

// formerManagers had the field before the redirect.
func (r Redirect) formerManagers(f field) []ManagedFields {
	return slices.DeleteFunc(slices.Clone(r.Managers), func(m ManagedFields) bool { return !m.has(f) })
}

// applier is the manager whose next server-side apply says what the conversion should be.
func (r Redirect) applier() (ManagedFields, bool) {
	decisive := []field{serviceField, urlField}
	if r.Original.Webhook == nil {
		decisive = []field{strategyField, versionsField}
	}
	var latest ManagedFields
	for _, manager := range r.Managers {
		if manager.isApplier() && manager.manages(decisive...) && manager.Time >= latest.Time {
			latest = manager
		}
	}
	return latest, latest.isApplier()
}

// managersMeanwhile says whose a field is while the redirect lasts. An apply
// removes only fields of its own, and a url left beside a service is invalid.
// So the applier gets all of the redirect, and its next apply replaces that whole.
func (r Redirect) managersMeanwhile(f field) []ManagedFields {
	if !f.within(conversionField) {
		return r.formerManagers(f)
	}
	applier, ok := r.applier()
	injectedBundle := f == caBundleField && r.Original.Webhook != nil && !applier.has(f)
	if !ok || injectedBundle {
		return nil
	}
	return []ManagedFields{applier}
}

// ReleaseFields makes whdev the manager of nothing in a CRD, but for the
// annotation of a redirect that is in force.
func ReleaseFields(ctx context.Context, api rawclient.API, name string) error {
	err := rawclient.Edit(ctx, api, names.CRDsPath+"/"+name, func(crd *CRD) ([]rawclient.Op, error) {
		entries := crd.Metadata.ManagedFields
		ours := slices.IndexFunc(entries, ManagedFields.isWhdev)
		if ours < 0 {
			return nil, nil
		}
		stored, redirected := crd.Metadata.Annotations[names.RedirectAnnotation]
		if !redirected {
			return []rawclient.Op{setManagedFields(handOver(entries, func(field) []ManagedFields { return nil }))}, nil
		}
		redirect, err := ParseRedirect(stored)
		if err != nil {
			return nil, err
		}
		return []rawclient.Op{setManagedFields(handOver(entries, func(f field) []ManagedFields {
			if f == annotationField(names.RedirectAnnotation) { // without a manager, an apply could prune it
				return []ManagedFields{entries[ours]}
			}
			return redirect.managersMeanwhile(f)
		}))}, nil
	})
	if err != nil && !rawclient.HasCode(err, http.StatusNotFound) {
		return fmt.Errorf("giving up whdev's managed fields in the CRD %s: %w", name, err)
	}
	return nil
}

// TargetIsApplied reports whether the conversion webhook's address is as a server-side
// apply left it, and not from anyone's update or patch.
func (c *CRD) TargetIsApplied() bool {
	target := []field{serviceField, urlField}
	if c.Spec.Conversion.Webhook == nil {
		target = []field{strategyField}
	}
	managers := managersOf(c.Metadata.ManagedFields, target...)
	return !slices.ContainsFunc(managers, func(m ManagedFields) bool { return !m.isApplier() })
}
