package kube

import (
	"context"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Nodes is what a look at one node tells. The zero value stands for "not known".
type Nodes struct {
	// None is true for an API server that runs no pods, such as envtest's or kcp.
	None bool
	// Architecture is that of one node, which the others are likely to share.
	Architecture string
}

// SampleNodes lists one node. A user who may not do so gets the zero value.
func (c *Client) SampleNodes(ctx context.Context) Nodes {
	list, err := ListMetadata(ctx, c.Request(http.MethodGet, "/api/v1/nodes").Param("limit", "1"))
	switch {
	case apierrors.IsNotFound(err): // kcp has no such resource
		return Nodes{None: true}
	case err != nil:
		return Nodes{}
	case len(list.Items) == 0:
		return Nodes{None: true}
	}
	return Nodes{Architecture: list.Items[0].Labels[corev1.LabelArchStable]}
}
