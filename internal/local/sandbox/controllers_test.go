package sandbox

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestARoleGetsEachSelectedRuleOnceAndNotItsOwn(t *testing.T) {
	role := func(name, team string, verbs ...string) rbacv1.ClusterRole {
		made := rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"team": team}}}
		for _, verb := range verbs {
			made.Rules = append(made.Rules, rbacv1.PolicyRule{Verbs: []string{verb}})
		}
		return made
	}
	whole := role("whole", "a", "delete")
	whole.AggregationRule = &rbacv1.AggregationRule{ClusterRoleSelectors: []metav1.LabelSelector{
		{MatchLabels: map[string]string{"team": "a"}},
		{MatchLabels: map[string]string{"team": "b"}},
	}}
	all := []rbacv1.ClusterRole{whole, role("x", "a", "list", "get"), role("y", "b", "get"), role("z", "c", "patch")}

	var verbs []string
	for _, rule := range aggregatedRules(&whole, all) {
		verbs = append(verbs, rule.Verbs...)
	}
	if !slices.Equal(verbs, []string{"get", "list"}) {
		t.Errorf("got %v", verbs)
	}
}

func TestARefusedWriteIsTriedAgainUntilItSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries atomic.Int32
		enqueue := startQueue(t.Context(), func(context.Context, string) error {
			if tries.Add(1) < 4 {
				return errors.New("denied")
			}
			return nil
		})
		enqueue("shop")
		time.Sleep(time.Hour)
		if tries.Load() != 4 {
			t.Errorf("it was tried %d times", tries.Load())
		}
	})
}
