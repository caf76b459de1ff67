package backend

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// An empty selector in a list request would select every pod.
func TestAServiceWithoutASelectorHasNoPods(t *testing.T) {
	if pods, err := Pods(t.Context(), nil, &corev1.Service{}); pods != nil || err != nil {
		t.Errorf("got %v, %v", pods, err)
	}
}

func TestTheAgeOfALogIsRoundedUp(t *testing.T) {
	if got := logOptions("a", false, 1500*time.Millisecond).SinceSeconds; got == nil || *got != 2 {
		t.Errorf("got %v", got)
	}
	if got := logOptions("a", false, 0).SinceSeconds; got != nil {
		t.Errorf("no limit gives %d", *got)
	}
}
