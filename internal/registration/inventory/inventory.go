// Package inventory lists the runs and the webhook configurations that a cluster holds, tells live
// runs from dead ones, and removes runs. Start with Take.
package inventory

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/webhook"
)

// Inventory is what a cluster holds.
type Inventory struct {
	Runs []Run
	// Configurations are all of the cluster's, whdev's and others'.
	Configurations []webhook.Configuration
	// CRDs are there in an inventory that is taken WithCRDs.
	CRDs []metav1.PartialObjectMetadata
}

// Installed are the configurations that no run of whdev made.
func (i Inventory) Installed() []webhook.Configuration {
	return slices.DeleteFunc(slices.Clone(i.Configurations), func(c webhook.Configuration) bool {
		return names.GenerationIn(c.Labels) != ""
	})
}

// Depth says how far Take looks for edits whose owner ClusterRole is gone.
type Depth bool

// Listing CRDs takes long on a large cluster, so "up" leaves them out.
const (
	WithoutCRDs Depth = false
	WithCRDs    Depth = true
)

// Take lists the cluster's runs, oldest first. Objects and edits that have
// lost their owner ClusterRole count as a dead run.
func Take(ctx context.Context, client *kube.Client, local state.Dir, depth Depth) (Inventory, error) {
	var (
		found  Inventory
		now    time.Time
		owners *metav1.PartialObjectMetadataList
		reads  errgroup.Group
	)
	reads.Go(func() (err error) {
		now, err = client.Now(ctx)
		return err
	})
	reads.Go(func() (err error) {
		found.Configurations, err = Configurations(ctx, client)
		return err
	})
	reads.Go(func() (err error) {
		request := client.Request(http.MethodGet, names.ClusterRolesPath)
		owners, err = kube.ListMetadata(ctx, request.Param("labelSelector", names.ManagedByLabel+"=whdev"))
		return err
	})
	if depth == WithCRDs {
		reads.Go(func() (err error) {
			found.CRDs, err = ListCRDs(ctx, client)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return Inventory{}, fmt.Errorf("looking for whdev's runs: %w", err)
	}

	leftovers := plansFromObjects(found.Configurations, found.CRDs)
	for _, role := range owners.Items {
		generation := names.GenerationIn(role.Labels)
		if generation == "" || role.Name != names.RunPrefix+generation {
			continue
		}
		run := runOf(role.ObjectMeta, now, local)
		run.evident = leftovers[generation]
		found.Runs = append(found.Runs, run)
		delete(leftovers, generation)
	}
	for _, generation := range slices.Sorted(maps.Keys(leftovers)) {
		if IsGone(ctx, client, generation) { // else the run has started between the lists
			found.Runs = append(found.Runs, Run{Generation: generation, evident: leftovers[generation]})
		}
	}
	slices.SortStableFunc(found.Runs, func(a, b Run) int { return a.Started.Compare(b.Started) })
	return found, nil
}

// TakeForDiagnosis is Take for a command that only reads. Where the runs cannot be listed,
// as for a user who may not read ClusterRoles, it returns the webhook configurations alone.
func TakeForDiagnosis(ctx context.Context, client *kube.Client, local state.Dir) (Inventory, error) {
	found, err := Take(ctx, client, local, WithoutCRDs)
	if err == nil {
		return found, nil
	}
	configurations, err := Configurations(ctx, client)
	return Inventory{Configurations: configurations}, err
}

// ListCRDs returns the metadata of all CRDs, or of none for a user who may not
// list them: one who never edits CRDs needs no such permission.
func ListCRDs(ctx context.Context, client *kube.Client) ([]metav1.PartialObjectMetadata, error) {
	list, err := kube.ListMetadata(ctx, client.Request(http.MethodGet, names.CRDsPath))
	if apierrors.IsForbidden(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}
