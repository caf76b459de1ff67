package main

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/conversion"
)

// Widget is v2, which is stored.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              struct {
		Replicas int32  `json:"replicas,omitempty"`
		Colour   string `json:"colour,omitempty"`
	} `json:"spec,omitzero"`
}

// OldWidget is v1, in which replicas was called size.
type OldWidget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              struct {
		Size   int32  `json:"size,omitempty"`
		Colour string `json:"colour,omitempty"`
	} `json:"spec,omitzero"`
}

// Hub makes v2 the version that the others convert through.
func (*Widget) Hub() {}

// ConvertTo goes from v1 to v2.
func (old *OldWidget) ConvertTo(hub conversion.Hub) error {
	w, ok := hub.(*Widget)
	if !ok {
		return fmt.Errorf("cannot convert to a %T", hub)
	}
	w.ObjectMeta, w.Spec.Replicas, w.Spec.Colour = old.ObjectMeta, old.Spec.Size, old.Spec.Colour
	return nil
}

// ConvertFrom goes from v2 to v1.
func (old *OldWidget) ConvertFrom(hub conversion.Hub) error {
	w, ok := hub.(*Widget)
	if !ok {
		return fmt.Errorf("cannot convert from a %T", hub)
	}
	old.ObjectMeta, old.Spec.Size, old.Spec.Colour = w.ObjectMeta, w.Spec.Replicas, w.Spec.Colour
	return nil
}

// DeepCopyObject is what controller-gen would generate.
func (w *Widget) DeepCopyObject() runtime.Object {
	return &Widget{w.TypeMeta, *w.DeepCopy(), w.Spec}
}

// DeepCopyObject is what controller-gen would generate.
func (old *OldWidget) DeepCopyObject() runtime.Object {
	return &OldWidget{old.TypeMeta, *old.DeepCopy(), old.Spec}
}
