package inventory

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
)

// Configurations lists a cluster's configurations in the order that requests meet them.
func Configurations(ctx context.Context, client *kube.Client) ([]webhook.Configuration, error) {
	lists := make([][]webhook.Configuration, len(webhook.Kinds()))
	var reads errgroup.Group
	for i, kind := range webhook.Kinds() {
		reads.Go(func() error {
			empty := webhook.NewConfiguration(kind, "")
			collection := empty.Ref()
			list, err := kube.Get[struct{ Items []webhook.Configuration }](ctx, client, collection.Path())
			if err != nil {
				return fmt.Errorf("listing %s: %w", collection.Resource, err)
			}
			for j := range list.Items {
				list.Items[j].TypeMeta = empty.TypeMeta // a list's items have none
			}
			lists[i] = list.Items
			return nil
		})
	}
	err := reads.Wait()
	return slices.Concat(lists...), err
}
