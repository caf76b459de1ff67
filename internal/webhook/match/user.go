package match

import (
	"context"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/whdev/whdev/internal/kube"
)

// UserNamed adds the groups that the API server gives a user who is impersonated.
func UserNamed(name string, groups []string) *user.DefaultInfo {
	groups = slices.Clone(groups)
	if namespace, _, err := serviceaccount.SplitUsername(name); err == nil && len(groups) == 0 {
		groups = serviceaccount.MakeGroupNames(namespace)
	}
	return &user.DefaultInfo{Name: name, Groups: append(groups, user.AllAuthenticated)}
}

// AuthorizerOf has a cluster answer the matchConditions that ask the authorizer.
func AuthorizerOf(client *kube.Client) authorizer.AuthorizerFunc {
	return func(ctx context.Context, asked authorizer.Attributes) (authorizer.Decision, string, error) {
		question := &authorizationv1.SubjectAccessReview{Spec: accessReviewOf(asked)}
		review, err := client.AuthorizationV1().SubjectAccessReviews().Create(ctx, question, metav1.CreateOptions{})
		if err != nil || !review.Status.Allowed {
			return authorizer.DecisionNoOpinion, "", err
		}
		return authorizer.DecisionAllow, review.Status.Reason, nil
	}
}

func accessReviewOf(asked authorizer.Attributes) authorizationv1.SubjectAccessReviewSpec {
	spec := authorizationv1.SubjectAccessReviewSpec{
		User: asked.GetUser().GetName(), Groups: asked.GetUser().GetGroups(),
	}
	if !asked.IsResourceRequest() {
		spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{
			Path: asked.GetPath(), Verb: asked.GetVerb(),
		}
		return spec
	}
	spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
		Namespace:   asked.GetNamespace(),
		Verb:        asked.GetVerb(),
		Group:       asked.GetAPIGroup(),
		Resource:    asked.GetResource(),
		Subresource: asked.GetSubresource(),
		Name:        asked.GetName(),
	}
	return spec
}
