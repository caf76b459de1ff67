package kube

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LastWriter names the field manager, other than except, that last changed an object.
func LastWriter(object metav1.ObjectMeta, except string) string {
	manager := "an unknown writer"
	var latest *metav1.Time
	for _, entry := range object.ManagedFields {
		if entry.Manager == except || entry.Time == nil || entry.Subresource != "" {
			continue
		}
		// Times are whole seconds. Of two in one second, the later entry wins.
		if latest == nil || !entry.Time.Before(latest) {
			manager = entry.Manager
			latest = entry.Time
		}
	}
	return manager
}
