package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Right is a set of verbs on one resource.
type Right struct {
	Group string
	// Resource may name a subresource, as in "pods/exec".
	Resource string
	// Namespace is where the right is needed. Empty means everywhere.
	Namespace string
	// Names limits it to those objects.
	Names []string
	Verbs []string
	// Optional are those of the verbs that a run can do without.
	Optional []string
}

// Missing asks about all rights at once, and returns those that the user lacks and needs.
func (c *Client) Missing(ctx context.Context, rights []Right) ([]Right, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	if all, err := c.can(ctx, Right{Group: "*", Resource: "*"}, "*", ""); all || err != nil {
		return nil, err
	}
	refused := make([][]string, len(rights))
	var checks errgroup.Group
	for i, right := range rights {
		refused[i] = make([]string, len(right.Verbs))
		for j, verb := range right.Verbs {
			if slices.Contains(right.Optional, verb) {
				continue
			}
			checks.Go(func() error {
				allowed, err := c.canForEach(ctx, right, verb)
				if !allowed {
					refused[i][j] = verb
				}
				return err
			})
		}
	}
	if err := checks.Wait(); err != nil {
		return nil, err
	}
	var missing []Right
	for i, right := range rights {
		if right.Verbs = slices.DeleteFunc(refused[i], func(verb string) bool { return verb == "" }); len(right.Verbs) > 0 {
			missing = append(missing, right)
		}
	}
	return missing, nil
}

func (c *Client) canForEach(ctx context.Context, right Right, verb string) (bool, error) {
	if allowed, err := c.can(ctx, right, verb, ""); allowed || err != nil || len(right.Names) == 0 {
		return allowed, err
	}
	for _, name := range right.Names {
		if allowed, err := c.can(ctx, right, verb, name); !allowed {
			return false, err
		}
	}
	return true, nil
}

func (c *Client) can(ctx context.Context, right Right, verb, name string) (bool, error) {
	resource, subresource, _ := strings.Cut(right.Resource, "/")
	review, err := c.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: right.Namespace, Verb: verb, Group: right.Group, Resource: resource, Subresource: subresource, Name: name,
		}},
	}, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("checking your rights: %w", err)
	}
	return review.Status.Allowed, nil
}
