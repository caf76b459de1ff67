package registration

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/cluster"
	"github.com/whdev/whdev/internal/manifests"
	"github.com/whdev/whdev/internal/undo"
)

// InstallCRDs creates those that the cluster lacks, and returns their names.
// They get no owner and no label: collecting one would delete the user's objects.
// With update, which is for a sandbox, those that are there get the input's versions.
func InstallCRDs(ctx context.Context, client *cluster.Client, crds []manifests.CRD, update bool) (created []string, err error) {
	var mu sync.Mutex
	err = each(crds, func(crd manifests.CRD) error {
		_, err := cluster.Send(ctx, client.Request(http.MethodPost, undo.CRDsPath), installable(&crd))
		if apierrors.IsAlreadyExists(err) && !update {
			return nil
		} else if apierrors.IsAlreadyExists(err) {
			err = undo.Edit(ctx, client.API, undo.CRDsPath+"/"+crd.Name, func(*undo.CRD) ([]undo.Op, error) {
				return []undo.Op{undo.Set("/spec/versions", crd.Spec.Versions)}, nil
			})
		} else if err == nil {
			mu.Lock()
			created = append(created, crd.Name)
			mu.Unlock()
			err = awaitEstablished(ctx, client, crd.Name)
		}
		if err != nil {
			return fmt.Errorf("installing the CRD %s: %w", crd.Name, err)
		}
		return nil
	})
	return created, err
}

func installable(given *manifests.CRD) *manifests.CRD {
	crd := given.DeepCopy()
	crd.ObjectMeta = metav1.ObjectMeta{Name: crd.Name, Labels: crd.Labels, Annotations: crd.Annotations}
	// A placeholder would keep the CRD from being established.
	if converter, ok := manifests.Converter(crd); ok && !x509.NewCertPool().AppendCertsFromPEM(converter.CABundle) {
		crd.Spec.Conversion.Webhook.ClientConfig.CABundle = nil
	}
	return crd
}

func awaitEstablished(ctx context.Context, client *cluster.Client, name string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return undo.Retry(ctx, 25*time.Millisecond, func() error {
		crd, err := cluster.Get[manifests.CRD](ctx, client, undo.CRDsPath+"/"+name)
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
