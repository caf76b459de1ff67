package cases

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/redact"
)

// This file turns an object that a cluster has had into a manifest that a sandbox takes.

// TokenVolumePrefix starts the name that the API server gives to a pod's token volume.
const TokenVolumePrefix = "kube-api-access-"

// RemoveServerMetadata takes out, in place, what an API server sets and another would refuse.
func RemoveServerMetadata(object jsondoc.Object) {
	for _, key := range []string{
		"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink",
		"deletionTimestamp", "deletionGracePeriodSeconds",
	} {
		jsondoc.Delete(object, "metadata", key)
	}
}

// manifestOf returns nil if there is no object. Namespace is the request's.
func manifestOf(raw []byte, namespace string) jsondoc.Object {
	object := jsondoc.Get[jsondoc.Object](jsondoc.Parse(raw))
	metadata := jsondoc.Get[jsondoc.Object](object, "metadata")
	if metadata == nil {
		return object
	}
	RemoveServerMetadata(object)
	if namespace != "" && object["kind"] != "Namespace" {
		metadata["namespace"] = namespace
	}

	annotations := jsondoc.Get[jsondoc.Object](metadata, "annotations")
	for key := range annotations {
		if key == corev1.LastAppliedConfigAnnotation || strings.HasPrefix(key, annotationPrefix) {
			delete(annotations, key)
		}
	}
	if len(annotations) == 0 {
		delete(metadata, "annotations")
	}
	if jsondoc.IsZero(object["status"]) {
		delete(object, "status")
	}

	switch {
	case object["apiVersion"] == "v1":
		removeAssigned(object)
	case object["apiVersion"] == "batch/v1" && object["kind"] == "Job":
		removeGeneratedSelector(object)
	}
	return object
}

// removeAssigned takes out what the API server gives to an object of the core group anew.
func removeAssigned(object jsondoc.Object) {
	spec := jsondoc.Get[jsondoc.Object](object, "spec")
	switch object["kind"] {
	case "Pod":
		removeToken(spec, "volumes")
		for _, key := range []string{"initContainers", "containers"} {
			for _, container := range jsondoc.Get[jsondoc.List](spec, key) {
				removeToken(jsondoc.Get[jsondoc.Object](container), "volumeMounts")
			}
		}
		if spec["priorityClassName"] == nil {
			delete(spec, "priority")
			delete(spec, "preemptionPolicy")
		}
	case "Secret":
		for _, key := range []string{corev1.DockerConfigJsonKey, corev1.DockerConfigKey} {
			data := jsondoc.Get[jsondoc.Object](object, "data")
			if value, _ := base64.StdEncoding.DecodeString(jsondoc.Get[string](data, key)); isStandIn(value) {
				data[key] = base64.StdEncoding.EncodeToString([]byte("{}")) // the API server wants JSON
			}
		}
	case "Service":
		if spec["clusterIP"] != corev1.ClusterIPNone { // a sandbox has another range
			delete(spec, "clusterIP")
			delete(spec, "clusterIPs")
		}
	}
}

func isStandIn(value []byte) bool { return bytes.HasPrefix(value, []byte(redact.Marker)) }

// removeGeneratedSelector takes out what has a Job's UID or name.
func removeGeneratedSelector(job jsondoc.Object) {
	if jsondoc.Get[bool](job, "spec", "manualSelector") {
		return
	}
	jsondoc.Delete(job, "spec", "selector")
	for _, label := range []string{batchv1.ControllerUidLabel, batchv1.JobNameLabel, "controller-uid", "job-name"} {
		jsondoc.Delete(job, "metadata", "labels", label)
		jsondoc.Delete(job, "spec", "template", "metadata", "labels", label)
	}
}

func removeToken(parent jsondoc.Object, key string) {
	others := slices.DeleteFunc(jsondoc.Get[jsondoc.List](parent, key), func(item jsondoc.Value) bool {
		return strings.HasPrefix(jsondoc.Get[string](item, "name"), TokenVolumePrefix)
	})
	if len(others) == 0 {
		delete(parent, key)
	} else {
		parent[key] = others
	}
}

// forCreate takes out what a validating webhook sees, and the request did not have.
func forCreate(object jsondoc.Object) {
	delete(object, "status")
	prefix := jsondoc.Get[string](object, "metadata", "generateName")
	if prefix != "" && IsGenerated(jsondoc.Get[string](object, "metadata", "name"), prefix) {
		jsondoc.Delete(object, "metadata", "name")
	}
}

// classesFor are the setup steps for the classes that a pod names, if a sandbox would lack them.
func classesFor(object jsondoc.Object) []jsondoc.Object {
	if object["kind"] != "Pod" {
		return nil
	}
	return append(priorityClassFor(object), runtimeClassFor(object)...)
}

func runtimeClassFor(pod jsondoc.Object) []jsondoc.Object {
	name := jsondoc.Get[string](pod, "spec", "runtimeClassName")
	if name == "" {
		return nil
	}
	class := jsondoc.Object{
		"apiVersion": "node.k8s.io/v1",
		"kind":       "RuntimeClass",
		"metadata":   jsondoc.Object{"name": name},
		"handler":    "runc",
	}
	if overhead, isSet := jsondoc.Lookup(pod, "spec", "overhead"); isSet {
		class["overhead"] = jsondoc.Object{"podFixed": overhead}
	}
	annotate(class, setupAnnotation, "true")
	return []jsondoc.Object{class}
}

func priorityClassFor(pod jsondoc.Object) []jsondoc.Object {
	spec := jsondoc.Get[jsondoc.Object](pod, "spec")
	name := jsondoc.Get[string](spec, "priorityClassName")
	if name == "" || strings.HasPrefix(name, "system-") {
		return nil
	}
	class := jsondoc.Object{
		"apiVersion":       "scheduling.k8s.io/v1",
		"kind":             "PriorityClass",
		"metadata":         jsondoc.Object{"name": name},
		"value":            spec["priority"],
		"preemptionPolicy": spec["preemptionPolicy"],
	}
	annotate(class, setupAnnotation, "true")
	return []jsondoc.Object{class}
}

// standInPod is for a request such as exec or eviction, whose call has no more of the pod than its name.
func standInPod(r admissionv1.AdmissionRequest) jsondoc.Object {
	container := cmp.Or(jsondoc.Get[string](jsondoc.Parse(r.Object.Raw), "container"), "app")
	return jsondoc.Object{
		"apiVersion": "v1",
		"kind":       "Pod",
		"metadata":   jsondoc.Object{"name": r.Name, "namespace": r.Namespace},
		"spec":       jsondoc.Object{"containers": jsondoc.List{jsondoc.Object{"name": container, "image": "busybox"}}},
	}
}
