package kube

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/timeouts"
)

// Permission is a set of verbs on one resource.
type Permission struct {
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

// Missing asks about all permissions at once, and returns those that the user lacks and needs.
func (c *Client) Missing(ctx context.Context, permissions []Permission) ([]Permission, error) {
	ctx, cancel := context.WithTimeout(ctx, timeouts.APIRequest)
	defer cancel()
	if all, err := c.can(ctx, Permission{Group: "*", Resource: "*"}, "*", ""); all || err != nil {
		return nil, err
	}
	refused := make([][]string, len(permissions))
	var checks errgroup.Group
	for i, permission := range permissions {
		refused[i] = make([]string, len(permission.Verbs))
		for j, verb := range permission.Verbs {
			if slices.Contains(permission.Optional, verb) {
				continue
			}
			checks.Go(func() error {
				allowed, err := c.canForEach(ctx, permission, verb)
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
	var missing []Permission
	for i, permission := range permissions {
		if permission.Verbs = slices.DeleteFunc(refused[i], func(verb string) bool { return verb == "" }); len(permission.Verbs) > 0 {
			missing = append(missing, permission)
		}
	}
	return missing, nil
}

func (c *Client) canForEach(ctx context.Context, permission Permission, verb string) (bool, error) {
	if allowed, err := c.can(ctx, permission, verb, ""); allowed || err != nil || len(permission.Names) == 0 {
		return allowed, err
	}
	for _, name := range permission.Names {
		if allowed, err := c.can(ctx, permission, verb, name); !allowed {
			return false, err
		}
	}
	return true, nil
}

func (c *Client) can(ctx context.Context, permission Permission, verb, name string) (bool, error) {
	resource, subresource, _ := strings.Cut(permission.Resource, "/")
	review, err := c.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: permission.Namespace, Verb: verb, Group: permission.Group, Resource: resource, Subresource: subresource, Name: name,
		}},
	}, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("checking your permissions: %w", err)
	}
	return review.Status.Allowed, nil
}
