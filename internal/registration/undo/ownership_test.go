package undo

import (
	"reflect"
	"slices"
	"testing"

	"github.com/whdev/whdev/internal/kube/names"
)

const serviceName, groupField = serviceField + "f:name\n", field("f:spec\nf:group\n")

func entry(manager, operation string, fields ...field) ManagedFields {
	return ManagedFields{Manager: manager, Operation: operation, Fields: treeOf(fields)}
}

func fieldsByManager(entries []ManagedFields) map[string][]field {
	all := map[string][]field{}
	for _, one := range entries {
		all[one.Manager] = slices.Sorted(slices.Values(one.Fields.members("")))
	}
	return all
}

func TestFieldsAreHandedOn(t *testing.T) {
	installed := Conversion{Strategy: "Webhook", Webhook: &ConversionWebhook{}}
	written := entry(names.FieldManager, "Update", urlField, caBundleField)
	for name, test := range map[string]struct {
		original Conversion
		managers []ManagedFields
		want     map[string][]field
	}{
		"an applier gets all": {
			original: installed,
			managers: []ManagedFields{entry("helm", "Apply", serviceName, caBundleField)},
			want:     map[string][]field{"helm": {caBundleField, urlField}},
		},
		"but for an injected bundle": {
			original: installed,
			managers: []ManagedFields{entry("helm", "Apply", serviceName), entry("injector", "Update", caBundleField)},
			want:     map[string][]field{"helm": {urlField}},
		},
		"it did not set the conversion webhook": {
			original: installed,
			managers: []ManagedFields{entry("helm", "Apply", versionsField), entry("operator", "Update", serviceName)},
			want:     map[string][]field{"kubectl": {urlField}},
		},
		"there was no conversion webhook": {
			original: Conversion{Strategy: "None"},
			managers: []ManagedFields{entry("helm", "Apply", versionsField)},
			want:     map[string][]field{"helm": {caBundleField, urlField}},
		},
	} {
		redirect := Redirect{Original: test.original, Managers: test.managers}
		got := fieldsByManager(handOver([]ManagedFields{written}, redirect.managersDuringRun))
		if !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestFieldsGoBackToTheirManagers(t *testing.T) {
	before := &CRD{Metadata: crdMetadata{ManagedFields: []ManagedFields{
		entry("helm", "Apply", groupField, serviceName, annotationField("inject")),
		entry("injector", "Update", caBundleField),
	}}}
	redirect := Redirect{Annotations: map[string]string{"inject": "a/b"}}
	redirect.NoteManagers(before)
	restored := []ManagedFields{
		entry("helm", "Apply", groupField),
		entry(
			names.FieldManager,
			"Update",
			serviceName,
			serviceField+"f:port\n",
			caBundleField,
			annotationField("inject"),
		),
	}
	got := fieldsByManager(handOver(restored, redirect.formerManagers))
	if want := fieldsByManager(before.Metadata.ManagedFields); !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
