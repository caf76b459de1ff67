package undo

import (
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
)

// The API server makes whdev the manager of each field that it writes, and a
// server-side apply that sets such a field fails with a conflict. No write can
// avoid that, so each write to a CRD is followed by one that gives them to other managers.

// ManagedFields is one entry of metadata.managedFields.
type ManagedFields struct {
	Manager     string    `json:"manager"`
	Operation   string    `json:"operation"`
	APIVersion  string    `json:"apiVersion"`
	Subresource string    `json:"subresource,omitempty"`
	Time        string    `json:"time,omitempty"`
	FieldsType  string    `json:"fieldsType"`
	Fields      fieldTree `json:"fieldsV1"`
}

// fieldTree is the FieldsV1 form. A node is in the set if it is empty or has the key ".".
type fieldTree map[string]fieldTree

// field is the path to a node of a fieldTree. Each key ends in a line break, which no key contains.
type field string

const (
	annotationsField  field = "f:metadata\nf:annotations\n"
	versionsField     field = "f:spec\nf:versions\n"
	conversionField   field = "f:spec\nf:conversion\n"
	strategyField           = conversionField + "f:strategy\n"
	clientConfigField       = conversionField + "f:webhook\nf:clientConfig\n"
	serviceField            = clientConfigField + "f:service\n"
	urlField                = clientConfigField + "f:url\n"
	caBundleField           = clientConfigField + "f:caBundle\n"
)

func annotationField(key string) field { return annotationsField + field("f:"+key+"\n") }

func (f field) within(parents ...field) bool {
	return slices.ContainsFunc(parents, func(parent field) bool {
		return strings.HasPrefix(string(f), string(parent))
	})
}

// members lists the fields of the set, which is at the given path.
func (t fieldTree) members(at field) (all []field) {
	for key, child := range t {
		below := at + field(key+"\n")
		switch {
		case key == ".":
			all = append(all, at)
		case len(child) == 0:
			all = append(all, below)
		default:
			all = append(all, child.members(below)...)
		}
	}
	return all
}

// treeOf marks every member with ".", which the API server leaves out again where it can.
func treeOf(fields []field) fieldTree {
	root := fieldTree{}
	for _, f := range fields {
		node := root
		for key := range strings.SplitSeq(strings.TrimSuffix(string(f), "\n"), "\n") {
			if node[key] == nil {
				node[key] = fieldTree{}
			}
			node = node[key]
		}
		node["."] = fieldTree{}
	}
	return root
}

func (m ManagedFields) isWhdev() bool   { return m.Manager == names.FieldManager && m.Subresource == "" }
func (m ManagedFields) isApplier() bool { return m.Operation == "Apply" }

func (m ManagedFields) sameManager(other ManagedFields) bool {
	return m.Manager == other.Manager && m.Operation == other.Operation && m.Subresource == other.Subresource
}

// manages reports whether the entry has one of the fields, or anything within them.
func (m ManagedFields) manages(fields ...field) bool {
	return slices.ContainsFunc(m.Fields.members(""), func(f field) bool { return f.within(fields...) })
}

func (m ManagedFields) has(f field) bool { return slices.Contains(m.Fields.members(""), f) }

// managersOf returns the other managers of the given fields, with only those.
func managersOf(entries []ManagedFields, fields ...field) (managers []ManagedFields) {
	for _, entry := range entries {
		kept := slices.DeleteFunc(entry.Fields.members(""), func(f field) bool { return !f.within(fields...) })
		if len(kept) > 0 && !entry.isWhdev() {
			entry.Fields = treeOf(kept)
			managers = append(managers, entry)
		}
	}
	return managers
}

// handOver moves each of whdev's fields to the managers that newManagers names for it.
// A field that gets none is unmanaged, and anyone may then apply it.
func handOver(entries []ManagedFields, newManagers func(field) []ManagedFields) []ManagedFields {
	var ours []field
	result := []ManagedFields{}
	for _, entry := range entries {
		if entry.isWhdev() {
			ours = append(ours, entry.Fields.members("")...)
		} else {
			result = append(result, entry)
		}
	}
	for _, f := range ours {
		for _, manager := range newManagers(f) {
			result = withField(result, manager, f)
		}
	}
	return result
}

// withField gives a field to a manager's entry.
func withField(entries []ManagedFields, manager ManagedFields, f field) []ManagedFields {
	at := slices.IndexFunc(entries, manager.sameManager)
	if at < 0 { // the API server dropped its entry along with its last field
		manager.Fields = nil
		at = len(entries)
		entries = append(entries, manager)
	}
	entries[at].Fields = treeOf(append(entries[at].Fields.members(""), f))
	return entries
}

// noManagers makes handOver leave a field unmanaged.
func noManagers(field) []ManagedFields { return nil }

func setManagedFields(entries []ManagedFields) rawclient.Op {
	return rawclient.Set("/metadata/managedFields", entries)
}
