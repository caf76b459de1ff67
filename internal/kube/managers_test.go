package kube

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestLastWriter(t *testing.T) {
	at := func(manager string, second int64) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{Manager: manager, Time: &metav1.Time{Time: time.Unix(second, 0)}}
	}
	status := at("controller", 9)
	status.Subresource = "status"
	for want, entries := range map[string][]metav1.ManagedFieldsEntry{
		"an unknown writer": {at("whdev", 5), status, {Manager: "undated"}},
		"latest":            {at("a", 1), at("latest", 3), at("b", 2), at("whdev", 5), status},
		"later entry":       {at("a", 1), at("later entry", 1)},
	} {
		if got := LastWriter(metav1.ObjectMeta{ManagedFields: entries}, "whdev"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
