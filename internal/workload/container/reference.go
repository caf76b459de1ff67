package container

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/whdev/whdev/internal/workload"
)

// reference is any of the ways in which a pod names a ConfigMap or a Secret. The zero value names none.
type reference struct {
	workload.Source
	optional bool
	// key is set for a variable, and items may be for a volume.
	key   string
	items []corev1.KeyToPath
}

func referenceTo(kind, name string, optional *bool) reference {
	return reference{Source: workload.Source{Kind: kind, Name: name}, optional: optional != nil && *optional}
}

func referenceOfAll(from corev1.EnvFromSource) reference {
	switch {
	case from.ConfigMapRef != nil:
		return referenceTo(workload.ConfigMap, from.ConfigMapRef.Name, from.ConfigMapRef.Optional)
	case from.SecretRef != nil:
		return referenceTo(workload.Secret, from.SecretRef.Name, from.SecretRef.Optional)
	}
	return reference{}
}

func referenceOfKey(from *corev1.EnvVarSource) (ref reference) {
	switch {
	case from == nil:
	case from.ConfigMapKeyRef != nil:
		ref = referenceTo(workload.ConfigMap, from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Optional)
		ref.key = from.ConfigMapKeyRef.Key
	case from.SecretKeyRef != nil:
		ref = referenceTo(workload.Secret, from.SecretKeyRef.Name, from.SecretKeyRef.Optional)
		ref.key = from.SecretKeyRef.Key
	}
	return ref
}

func referenceOfFiles(projection corev1.VolumeProjection) (ref reference) {
	switch {
	case projection.ConfigMap != nil:
		ref = referenceTo(workload.ConfigMap, projection.ConfigMap.Name, projection.ConfigMap.Optional)
		ref.items = projection.ConfigMap.Items
	case projection.Secret != nil:
		ref = referenceTo(workload.Secret, projection.Secret.Name, projection.Secret.Optional)
		ref.items = projection.Secret.Items
	}
	return ref
}

// read returns the source's data. An optional one that does not exist has none.
func (d Data) read(ref reference) (map[string][]byte, error) {
	content, isKnown := d.Contents[ref.Source]
	if !isKnown {
		content.Err = workload.ErrAbsent
	}
	isExcused := ref.optional && errors.Is(content.Err, workload.ErrAbsent)
	if content.Err != nil && !isExcused {
		return nil, fmt.Errorf("the %s %w", ref.Source, content.Err)
	}
	return content.Data, nil
}

// readKey is false, with no error, for an optional key that does not exist.
func (d Data) readKey(ref reference, key string) (value []byte, exists bool, _ error) {
	data, err := d.read(ref)
	if err != nil {
		return nil, false, err
	}
	value, exists = data[key]
	if !exists && !ref.optional {
		return nil, false, fmt.Errorf("the %s has no key %s", ref.Source, key)
	}
	return value, exists, nil
}
