package manifests

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/whdev/whdev/internal/cluster"
)

// Kinds are the kinds of configuration, in the order that requests meet them.
func Kinds() []string { return []string{MutatingKind, ValidatingKind} }

// Installed lists a cluster's configurations in the order that requests meet them.
func Installed(ctx context.Context, client *cluster.Client) ([]Configuration, error) {
	lists := make([][]Configuration, len(Kinds()))
	var reads errgroup.Group
	for i, kind := range Kinds() {
		reads.Go(func() error {
			all := NewConfiguration(kind, "")
			list, err := cluster.Get[struct{ Items []Configuration }](ctx, client, all.Ref().Path())
			if err != nil {
				return fmt.Errorf("listing %s: %w", all.Ref().Resource, err)
			}
			for j := range list.Items {
				list.Items[j].TypeMeta = all.TypeMeta
			}
			lists[i] = list.Items
			return nil
		})
	}
	err := reads.Wait()
	return slices.Concat(lists...), err
}
