package undo

import (
	"context"
	"fmt"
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
	if r.LastApplied != "" {
		changed = append(changed, annotationField(lastAppliedAnnotation))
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

// managersDuringRun says who manages a field while the redirect lasts. A server-side apply removes
// only fields that it manages, and a url that stayed beside its service would be invalid. So the
// applier gets all fields of the redirect, and its next apply replaces them together.
func (r Redirect) managersDuringRun(f field) []ManagedFields {
	if !f.within(conversionField) {
		return r.formerManagers(f)
	}
	applier, hasApplier := r.applier()
	if !hasApplier && r.isAddedTarget(f) {
		return []ManagedFields{kubectlApplier()}
	}
	isInjectedBundle := f == caBundleField && r.Original.Webhook != nil && !applier.has(f)
	if !hasApplier || isInjectedBundle {
		return nil
	}
	return []ManagedFields{applier}
}

// isAddedTarget reports whether a field is of the run's address, where the original has the other kind of address.
func (r Redirect) isAddedTarget(f field) bool {
	var was ClientConfig
	if r.Original.Webhook != nil {
		was = r.Original.Webhook.ClientConfig
	}
	if f.within(urlField) {
		return was.URL == nil
	}
	return f.within(serviceField) && was.URL != nil
}

// kubectlApplier is the manager of "kubectl apply --server-side", the likeliest first applier of a CRD.
func kubectlApplier() ManagedFields {
	return ManagedFields{
		Manager: "kubectl", Operation: "Apply", APIVersion: crdAPIVersion, FieldsType: "FieldsV1",
	}
}

// ReleaseFields makes whdev the manager of nothing in a CRD, apart from the
// annotation of a redirect that is in force.
func ReleaseFields(ctx context.Context, api rawclient.API, name string) error {
	err := rawclient.Edit(ctx, api, names.CRDPath(name), (*CRD).releaseFields)
	if rawclient.IgnoreNotFound(err) != nil {
		return fmt.Errorf("giving up whdev's managed fields in the CRD %s: %w", name, err)
	}
	return nil
}

func (c *CRD) releaseFields() ([]rawclient.Op, error) {
	entries := c.Metadata.ManagedFields
	ours := slices.IndexFunc(entries, ManagedFields.isWhdev)
	if ours < 0 {
		return nil, nil
	}
	stored, isRedirected := c.Metadata.Annotations[names.RedirectAnnotation]
	if !isRedirected {
		return []rawclient.Op{setManagedFields(handOver(entries, noManagers))}, nil
	}
	redirect, err := ParseRedirect(stored)
	if err != nil {
		return nil, err
	}
	newManagers := func(f field) []ManagedFields {
		if f == annotationField(names.RedirectAnnotation) { // without a manager, an apply could prune it
			return []ManagedFields{entries[ours]}
		}
		return redirect.managersDuringRun(f)
	}
	return []rawclient.Op{setManagedFields(handOver(entries, newManagers))}, nil
}

// WhdevWroteConversion reports whether the last write to the conversion was whdev's, with its fields not yet handed on.
func (c *CRD) WhdevWroteConversion() bool {
	return slices.ContainsFunc(c.Metadata.ManagedFields, func(entry ManagedFields) bool {
		return entry.isWhdev() && entry.manages(conversionField)
	})
}

// OthersManageVersions reports whether a tool other than whdev has written the CRD's versions.
func (c *CRD) OthersManageVersions() bool {
	return len(managersOf(c.Metadata.ManagedFields, versionsField)) > 0
}
