package registration

import (
	"context"
	"encoding/json"
	"net/http"
	"path"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
)

// This file keeps a CRD that whdev installed as the input has it.

type crdVersion = apiextensionsv1.CustomResourceDefinitionVersion

func (i Installer) signature() string { return i.Machine + "/" + names.RunID(i.Generation) }

// Follows reports whether an installed CRD is the Installer's to update. One from an earlier run is so only
// on the same machine, since a colleague's input may be older, and until another tool has written its versions.
func (i Installer) Follows(crd *webhook.CRD) bool {
	if holder := Holder(crd.Annotations); holder != "" && names.RunID(holder) != names.RunID(i.Generation) {
		return false
	}
	signature := crd.Annotations[names.InstalledAnnotation]
	if i.Sandbox || signature == i.signature() {
		return true
	}
	return strings.HasPrefix(signature, i.Machine+"/") && !asStored(crd).OthersManageVersions()
}

// asStored is a CRD as package undo reads it.
func asStored(crd *webhook.CRD) *undo.CRD {
	var stored undo.CRD
	_ = json.Unmarshal(rawclient.Encode(crd), &stored) // the two types have the same JSON
	return &stored
}

// update gives the current CRD the names and the versions of the wanted one.
func (i Installer) update(ctx context.Context, wanted, current *webhook.CRD) (Installed, error) {
	before := BeforeRedirect(current)
	if !i.Sandbox && losesConversion(wanted, before) {
		return Installed{NeedsConversion: true}, nil
	}
	installed := i.protectObjects(ctx, wanted, before)
	sameStrategy := wanted.Spec.Conversion.Strategy == before.Spec.Conversion.Strategy
	sameNames := sameJSON(wanted.Spec.Names, before.Spec.Names)
	if sameStrategy && sameNames && sameJSON(wanted.Spec.Versions, before.Spec.Versions) {
		return installed, nil
	}

	ops := []rawclient.Op{rawclient.Set("/spec/names", wanted.Spec.Names)}
	if !sameStrategy {
		ops = append(ops, rawclient.Set("/spec/conversion", wanted.Spec.Conversion))
	}
	if sameStrategy && slices.EqualFunc(wanted.Spec.Versions, before.Spec.Versions, sameRole) {
		for at, version := range current.Spec.Versions {
			wanted.Spec.Versions[at].Served = version.Served // as a redirect may have set it
		}
	} else if holder := Holder(current.Annotations); holder != "" {
		// The redirect's record would no longer fit. The run makes a new one.
		if err := (undo.Plan{Generation: holder, CRDs: []string{current.Name}}).Revert(ctx, i.Client.API); err != nil {
			return installed, err
		}
	}
	ops = append(ops, rawclient.Set("/spec/versions", wanted.Spec.Versions))

	// The API server itself refuses to lose a version that has been stored since current was read.
	patch := func(*undo.CRD) ([]rawclient.Op, error) { return ops, nil }
	err := rawclient.Edit(ctx, i.Client.API, names.CRDPath(current.Name), patch)
	if rawclient.HasCode(err, http.StatusForbidden) { // a user who may only create CRDs is told that it differs
		return Installed{}, nil
	}
	if err != nil {
		return installed, err
	}
	installed.Updated = true
	return installed, undo.ReleaseFields(ctx, i.Client.API, current.Name)
}

// losesConversion reports whether objects may be stored in a version that nothing would convert any more.
// The API server would read them with another version's schema, and the next write would drop their fields.
func losesConversion(wanted, installed *webhook.CRD) bool {
	_, had := webhook.ConversionClientConfig(installed)
	_, has := webhook.ConversionClientConfig(wanted)
	isOther := func(version string) bool { return version != storageVersion(wanted) }
	return had && !has && slices.ContainsFunc(installed.Status.StoredVersions, isOther)
}

// protectObjects changes wanted so that the installed CRD's objects can still be read, also after the run.
func (i Installer) protectObjects(ctx context.Context, wanted, before *webhook.CRD) Installed {
	installed := Installed{Kept: keepStoredVersions(wanted, before)}
	if i.Sandbox || !i.dependsOnRun(ctx, wanted) {
		return installed
	}
	stored := storageVersion(before)
	if stored != storageVersion(wanted) && i.mayHaveObjects(ctx, before) {
		installed.KeptStorage = stored
		for at, version := range wanted.Spec.Versions {
			wanted.Spec.Versions[at].Storage = version.Name == stored
		}
	}
	if servesOnlyStorage(before) {
		serveOnlyStorage(wanted)
	}
	return installed
}

func storageVersion(crd *webhook.CRD) string {
	name, _ := apihelpers.GetCRDStorageVersion(crd) // the API server refuses a CRD without one
	return name
}

// mayHaveObjects is true unless a list shows that there are none.
func (i Installer) mayHaveObjects(ctx context.Context, crd *webhook.CRD) bool {
	collection := path.Join("/apis", crd.Spec.Group, storageVersion(crd), crd.Spec.Names.Plural)
	list, err := kube.ListMetadata(ctx, i.Client.Request(http.MethodGet, collection).Param("limit", "1"))
	return err != nil || len(list.Items) > 0
}

func sameRole(a, b crdVersion) bool {
	return a.Name == b.Name && a.Served == b.Served && a.Storage == b.Storage
}

// keepStoredVersions adds to wanted the versions that it lacks and in which objects may be stored, and names them.
func keepStoredVersions(wanted, installed *webhook.CRD) (kept []string) {
	for _, version := range installed.Spec.Versions {
		if slices.Contains(installed.Status.StoredVersions, version.Name) && !definesVersion(wanted, version.Name) {
			version.Storage = false
			wanted.Spec.Versions = append(wanted.Spec.Versions, version)
			kept = append(kept, version.Name)
		}
	}
	return kept
}
