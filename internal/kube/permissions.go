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
	// Namespace is where the permission is needed. Empty means everywhere.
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
	isAdmin, err := c.can(ctx, Permission{Group: "*", Resource: "*"}, "*", "")
	if isAdmin || err != nil {
		return nil, err
	}

	// Each check has a slot of its own, which holds the verb if that is refused.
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
		permission.Verbs = slices.DeleteFunc(refused[i], func(verb string) bool { return verb == "" })
		if len(permission.Verbs) > 0 {
			missing = append(missing, permission)
		}
	}
	return missing, nil
}

// canForEach asks about all objects of the resource, and failing that about each named one.
func (c *Client) canForEach(ctx context.Context, permission Permission, verb string) (bool, error) {
	allowed, err := c.can(ctx, permission, verb, "")
	if allowed || err != nil || len(permission.Names) == 0 {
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
	question := &authorizationv1.SelfSubjectAccessReview{}
	question.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
		Verb:        verb,
		Group:       permission.Group,
		Resource:    resource,
		Subresource: subresource,
		Namespace:   permission.Namespace,
		Name:        name,
	}
	review, err := c.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, question, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("checking your permissions: %w", err)
	}
	return review.Status.Allowed, nil
}
