package container

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// This file is the downward API.

const (
	loopback = "127.0.0.1"
	// These stand in where the workload has no pod.
	standInSuffix = "-whdev"
	standInNode   = "whdev"
	standInUID    = "00000000-0000-0000-0000-000000000000"
)

var subscriptedField = regexp.MustCompile(`^metadata\.(labels|annotations)\['(.*)'\]$`)

func (s Spec) downward(field *corev1.ObjectFieldSelector, amount *corev1.ResourceFieldSelector) (string, error) {
	switch {
	case field != nil:
		return s.field(field.FieldPath)
	case amount != nil:
		return s.amount(amount)
	}
	return "", errors.New("whdev does not know its kind of source")
}

// pod is the running one, or else what the template would make.
func (s Spec) pod() *corev1.Pod {
	if s.Pod != nil {
		return s.Pod
	}
	pod := &corev1.Pod{ObjectMeta: s.Workload.Template.ObjectMeta}
	pod.Name = s.Workload.Name + standInSuffix
	pod.UID = standInUID
	pod.Spec.NodeName = standInNode
	return pod
}

// field gives loopback for every address, since a process may bind to it.
func (s Spec) field(path string) (string, error) {
	pod := s.pod()
	if parts := subscriptedField.FindStringSubmatch(path); parts != nil {
		if parts[1] == "labels" {
			return pod.Labels[parts[2]], nil
		}
		return pod.Annotations[parts[2]], nil
	}
	switch path {
	case "metadata.name":
		return pod.Name, nil
	case "metadata.namespace":
		return s.Workload.Namespace, nil
	case "metadata.uid":
		return string(pod.UID), nil
	case "metadata.labels":
		return asLines(pod.Labels), nil
	case "metadata.annotations":
		return asLines(pod.Annotations), nil
	case "spec.nodeName":
		return pod.Spec.NodeName, nil
	case "spec.serviceAccountName":
		return s.Workload.ServiceAccount(), nil
	case "status.podIP", "status.podIPs", "status.hostIP", "status.hostIPs":
		return loopback, nil
	}
	return "", fmt.Errorf("the downward API has no field %s", path)
}

func asLines(entries map[string]string) string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		lines = append(lines, key+"="+strconv.Quote(entries[key]))
	}
	return strings.Join(lines, "\n")
}

// amount is a request or a limit in units of the divisor, rounded up.
func (s Spec) amount(selector *corev1.ResourceFieldSelector) (string, error) {
	container, err := s.Workload.Container(cmp.Or(selector.ContainerName, s.Container.Name))
	if err != nil {
		return "", err
	}
	list, resourceName, _ := strings.Cut(selector.Resource, ".")
	name := corev1.ResourceName(resourceName)
	quantity, isSet := container.Resources.Limits[name]
	if request, isRequested := container.Resources.Requests[name]; list == "requests" && isRequested {
		quantity = request // which is otherwise the limit, or 0
	}
	if list != "requests" && !isSet {
		return "", fmt.Errorf("the container sets no %s, so its value is the node's", selector.Resource)
	}

	divisor := selector.Divisor
	if divisor.IsZero() {
		divisor = resource.MustParse("1")
	}
	units := math.Ceil(float64(quantity.MilliValue()) / float64(divisor.MilliValue()))
	return strconv.FormatInt(int64(units), 10), nil
}
