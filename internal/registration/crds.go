package registration

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
)

// ServesOnlyStorage says of a CRD how whdev leaves it without a conversion webhook.
const ServesOnlyStorage = "outside a run it serves only its storage version, until you apply it with its conversion webhook"

// Installed names the CRDs that InstallCRDs created, and those of them that serve only their storage version.
type Installed struct{ Created, Narrowed []string }

// InstallCRDs creates those that the cluster lacks. They get no owner and no
// label: collecting one would delete the user's objects.
//
// A served version that nothing converts keeps namespaces from being deleted,
// so such versions are served only while a run converts them. A sandbox has no
// need of that, and the CRDs that are in it get the input's versions.
func InstallCRDs(ctx context.Context, client *kube.Client, crds []webhook.CRD, sandbox bool, intercepted []string) (installed Installed, err error) {
	var mu sync.Mutex
	err = each(crds, func(given webhook.CRD) error {
		crd := installable(&given)
		narrowed := !sandbox && !servesOnlyStorage(crd) && dependsOnRun(ctx, client, crd, intercepted)
		if narrowed {
			serveOnlyStorage(crd)
		}
		_, err := kube.Send(ctx, client.Request(http.MethodPost, names.CRDsPath), crd)
		switch {
		case apierrors.IsAlreadyExists(err) && !sandbox:
			return nil
		case apierrors.IsAlreadyExists(err):
			err = rawclient.Edit(ctx, client.API, names.CRDsPath+"/"+crd.Name, func(*undo.CRD) ([]rawclient.Op, error) {
				return []rawclient.Op{rawclient.Set("/spec/versions", crd.Spec.Versions)}, nil
			})
		case err == nil:
			mu.Lock()
			installed.Created = append(installed.Created, crd.Name)
			if narrowed {
				installed.Narrowed = append(installed.Narrowed, crd.Name)
			}
			mu.Unlock()
			err = awaitEstablished(ctx, client, crd.Name)
		}
		if err != nil {
			return fmt.Errorf("installing the CRD %s: %w", crd.Name, err)
		}
		// A user who may only create CRDs cannot apply them either.
		if err := undo.ReleaseFields(ctx, client.API, crd.Name); !rawclient.HasCode(err, http.StatusForbidden) {
			return err
		}
		return nil
	})
	slices.Sort(installed.Created)
	slices.Sort(installed.Narrowed)
	return installed, err
}

// ServedVersions names them.
func ServedVersions(crd *webhook.CRD) (names []string) {
	for _, version := range crd.Spec.Versions {
		if version.Served {
			names = append(names, version.Name)
		}
	}
	return names
}

func servesOnlyStorage(crd *webhook.CRD) bool {
	return !slices.ContainsFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Served != v.Storage })
}

func serveOnlyStorage(crd *webhook.CRD) {
	for i, version := range crd.Spec.Versions {
		crd.Spec.Versions[i].Served = version.Storage
	}
}

// dependsOnRun reports whether a run may be all that converts the CRD's objects.
func dependsOnRun(ctx context.Context, client *kube.Client, crd *webhook.CRD, intercepted []string) bool {
	converter := converterOf(ctx, client, crd)
	return converter == absent || converter == unverified && slices.Contains(intercepted, crd.Name)
}

// presence says whether a CRD has the conversion webhook that it needs.
type presence int

const (
	present presence = iota
	absent
	// unverified is a conversion webhook at a URL, or behind a Service that cannot be read.
	unverified
)

func converterOf(ctx context.Context, client *kube.Client, crd *webhook.CRD) presence {
	converter, needsOne := webhook.ConversionClientConfig(crd)
	switch {
	case !needsOne:
		return present
	case converter.Service == nil:
		return unverified
	}
	switch _, err := serviceOf(ctx, client, converter.Service); {
	case err == nil:
		return present
	case apierrors.IsNotFound(err):
		return absent
	}
	return unverified
}

// awaitServed returns once discovery has the versions, since a manager asks it only at its start.
func awaitServed(ctx context.Context, client *kube.Client, crd *webhook.CRD, versions []string) error {
	if len(versions) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return undo.Retry(ctx, 25*time.Millisecond, func() error {
		discovery, err := client.Discover(ctx)
		if err != nil {
			return err
		}
		for _, version := range versions {
			if _, ok := discovery.ForKind(schema.GroupVersionKind{Group: crd.Spec.Group, Version: version, Kind: crd.Spec.Names.Kind}); !ok {
				return fmt.Errorf("%s was not served within 30 s", version)
			}
		}
		return nil
	})
}

func installable(given *webhook.CRD) *webhook.CRD {
	crd := given.DeepCopy()
	crd.ObjectMeta = metav1.ObjectMeta{Name: crd.Name, Labels: crd.Labels, Annotations: crd.Annotations}
	// A placeholder would keep the CRD from being established.
	if converter, ok := webhook.ConversionClientConfig(crd); ok && !x509.NewCertPool().AppendCertsFromPEM(converter.CABundle) {
		crd.Spec.Conversion.Webhook.ClientConfig.CABundle = nil
	}
	return crd
}

func awaitEstablished(ctx context.Context, client *kube.Client, name string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return undo.Retry(ctx, 25*time.Millisecond, func() error {
		crd, err := kube.Get[webhook.CRD](ctx, client, names.CRDsPath+"/"+name)
		if err != nil || apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
			return err
		}
		if names := apihelpers.FindCRDCondition(crd, apiextensionsv1.NamesAccepted); names != nil && names.Status == apiextensionsv1.ConditionFalse {
			cancel()
			return errors.New(names.Message)
		}
		return errors.New("it was not established within 30 s")
	})
}
