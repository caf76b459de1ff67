package registration

import (
	"cmp"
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
	"k8s.io/client-go/util/retry"

	"github.com/whdev/whdev/internal/base/parallel"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
)

const (
	// crdTimeout is how long the API server may take to serve a CRD or a version of one.
	crdTimeout = 30 * time.Second
	crdPoll    = 25 * time.Millisecond
)

// ServesOnlyStorage says of a CRD how whdev leaves it without a conversion webhook.
const ServesOnlyStorage = "outside a run it serves only its storage version, " +
	"until you apply it with its conversion webhook"

// Installer creates the CRDs that a cluster lacks, and keeps them as the input has them. They get no
// owner and no label, since deleting a CRD deletes the user's objects.
//
// A served version that nothing converts keeps namespaces from being deleted,
// so such versions are served only while a run converts them.
type Installer struct {
	Client *kube.Client
	// Sandbox is a throwaway cluster. There every version is served, and every CRD follows the input.
	Sandbox bool
	// Intercepted names the CRDs whose conversions the user has asked for.
	Intercepted []string
	// Machine and Generation are those of the run, if there is one.
	Machine, Generation string
}

// Installed is what was done to one CRD.
type Installed struct {
	Name             string
	Created, Updated bool
	// Narrowed says that it was created to serve only its storage version.
	Narrowed bool
	// Kept are the stored versions that the input no longer has.
	Kept []string
	// KeptStorage is the storage version, if it stays although the input has another.
	KeptStorage string
	// NeedsConversion says that it is left as it is, since its objects need a webhook that the input lacks.
	NeedsConversion bool
}

// Install creates the CRDs that are absent, updates those that follow the input, and returns once
// they are established. With an error it still says what it has done.
func (i Installer) Install(ctx context.Context, crds []webhook.CRD) ([]Installed, error) {
	var mu sync.Mutex
	var all []Installed
	err := parallel.FirstError(crds, func(given webhook.CRD) error {
		installed, err := i.installOne(ctx, installable(&given))
		installed.Name = given.Name
		mu.Lock()
		defer mu.Unlock()
		all = append(all, installed)
		return whileDoing("installing the CRD "+given.Name, err)
	})
	slices.SortFunc(all, func(a, b Installed) int { return cmp.Compare(a.Name, b.Name) })
	return all, err
}

func (i Installer) installOne(ctx context.Context, crd *webhook.CRD) (Installed, error) {
	current, err := GetCRD(ctx, i.Client, crd.Name)
	switch {
	case err != nil: // also for a user who may create CRDs and not read them
		return i.create(ctx, crd)
	case i.Follows(current):
		return i.update(ctx, crd, current)
	}
	return Installed{}, nil
}

func (i Installer) create(ctx context.Context, crd *webhook.CRD) (Installed, error) {
	narrowed := !i.Sandbox && !servesOnlyStorage(crd) && i.dependsOnRun(ctx, crd)
	if narrowed {
		serveOnlyStorage(crd)
	}
	if !i.Sandbox {
		metav1.SetMetaDataAnnotation(&crd.ObjectMeta, names.InstalledAnnotation, i.signature())
	}
	_, err := kube.Send(ctx, i.Client.Request(http.MethodPost, names.CRDsPath), crd)
	if apierrors.IsAlreadyExists(err) {
		return Installed{}, nil
	}
	if err != nil {
		return Installed{}, err
	}

	installed := Installed{Created: true, Narrowed: narrowed}
	if err := i.AwaitUsable(ctx, crd.Name); err != nil {
		return installed, err
	}
	err = undo.ReleaseFields(ctx, i.Client.API, crd.Name)
	if rawclient.HasCode(err, http.StatusForbidden) { // a user who may only create CRDs cannot apply them either
		return installed, nil
	}
	return installed, err
}

// dependsOnRun reports whether a run may be all that converts the CRD's objects.
func (i Installer) dependsOnRun(ctx context.Context, crd *webhook.CRD) bool {
	found := presenceOfWebhook(ctx, i.Client, crd)
	if found == unverified {
		return slices.Contains(i.Intercepted, crd.Name)
	}
	return found == absent
}

// installable is a CRD of the input, without what the API server would refuse.
func installable(given *webhook.CRD) *webhook.CRD {
	crd := given.DeepCopy()
	crd.ObjectMeta = metav1.ObjectMeta{Name: crd.Name, Labels: crd.Labels, Annotations: crd.Annotations}
	apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(crd)
	clientConfig, hasWebhook := webhook.ConversionClientConfig(crd)
	// A placeholder would keep the CRD from being established.
	if hasWebhook && !x509.NewCertPool().AppendCertsFromPEM(clientConfig.CABundle) {
		crd.Spec.Conversion.Webhook.ClientConfig.CABundle = nil
	}
	return crd
}

func serveOnlyStorage(crd *webhook.CRD) {
	for i, version := range crd.Spec.Versions {
		crd.Spec.Versions[i].Served = version.Storage
	}
}

// AwaitUsable returns once a new CRD is established. The API server holds each create for two seconds
// while that is recent, so that its peers can catch up. A sandbox has none, so there it is backdated.
func (i Installer) AwaitUsable(ctx context.Context, name string) error {
	if err := awaitEstablished(ctx, i.Client, name); err != nil || !i.Sandbox {
		return err
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		crd, err := GetCRD(ctx, i.Client, name)
		if err != nil {
			return err
		}
		for at := range crd.Status.Conditions {
			crd.Status.Conditions[at].LastTransitionTime = metav1.NewTime(time.Now().Add(-time.Minute))
		}
		_, err = kube.Send(ctx, i.Client.Request(http.MethodPut, names.CRDPath(name)+"/status"), crd)
		return err
	})
}

func awaitEstablished(ctx context.Context, client *kube.Client, name string) error {
	ctx, giveUp := context.WithTimeout(ctx, crdTimeout)
	defer giveUp()
	return undo.Retry(ctx, crdPoll, func() error {
		crd, err := GetCRD(ctx, client, name)
		if err != nil {
			return err
		}
		if apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
			return nil
		}
		if apihelpers.IsCRDConditionFalse(crd, apiextensionsv1.NamesAccepted) {
			giveUp()
			return errors.New(apihelpers.FindCRDCondition(crd, apiextensionsv1.NamesAccepted).Message)
		}
		return fmt.Errorf("it was not established within %s", crdTimeout)
	})
}

// awaitServed returns once discovery has the versions, since a manager asks it only at its start.
func awaitServed(ctx context.Context, client *kube.Client, crd *webhook.CRD, versions []string) error {
	if len(versions) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, crdTimeout)
	defer cancel()
	return undo.Retry(ctx, crdPoll, func() error {
		discovery, err := client.Discover(ctx)
		if err != nil {
			return err
		}
		for _, version := range versions {
			kind := schema.GroupVersionKind{Group: crd.Spec.Group, Version: version, Kind: crd.Spec.Names.Kind}
			if _, isServed := discovery.ForKind(kind); !isServed {
				return fmt.Errorf("%s was not served within %s", version, crdTimeout)
			}
		}
		return nil
	})
}
