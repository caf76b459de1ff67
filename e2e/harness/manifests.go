package harness

import (
	"fmt"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

// ScaffoldConversion is the conversion of a CRD that was applied apart from its chart.
const ScaffoldConversion = "{strategy: Webhook, webhook: {conversionReviewVersions: [v1], " +
	"clientConfig: {service: {name: webhook-service, namespace: system, path: /convert}}}}"

// ConfigMap writes one with a name and some data.
func ConfigMap(name string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {a: b}}", name)
}

// Pod writes one that no node will take. More goes into its spec.
func Pod(name, more string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s},
  spec: {schedulerName: none, containers: [{name: app, image: none}], %s}}`, name, more)
}

// Deployment writes one whose pods have the given label, such as "app: shop".
func Deployment(name, label string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {
  selector: {matchLabels: {%s}},
  template: {metadata: {labels: {%[2]s}}, spec: {containers: [{name: a, image: a}]}}}}`, name, label)
}

// Service writes one with the given fields in its spec.
func Service(name, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {%s}}", name, spec)
}

// Permit writes a ClusterRole with one rule, and its binding to a user. Both have the user's name.
func Permit(user, rule string) string {
	return fmt.Sprintf(`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %s}, rules: [{%s}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %[1]s},
  roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: User, name: %[1]s}]}
`, user, rule)
}

// WithMetadata adds fields to the metadata of an object that this package has written.
func WithMetadata(yaml string, fields ...string) string {
	const opening = "metadata: {"
	return strings.Replace(yaml, opening, opening+strings.Join(fields, ", ")+", ", 1)
}

// Configuration writes one with the given webhooks. Kind is Mutating or Validating.
func Configuration(kind, name string, webhooks ...string) string {
	return fmt.Sprintf(`---
apiVersion: admissionregistration.k8s.io/v1
kind: %sWebhookConfiguration
metadata: {name: %s}
webhooks:
- %s
`, kind, name, strings.Join(webhooks, "\n- "))
}

// Hook writes a webhook NAME.example.com for creates of ConfigMaps at /NAME.
// Each of fields is a "key: value" that adds to that, or replaces part of it.
func Hook(name string, fields ...string) string {
	defaults := []string{
		"name: " + name + ".example.com",
		"admissionReviewVersions: [v1]",
		"sideEffects: None",
		Rules("", "configmaps", "CREATE"),
		"clientConfig: {service: {name: webhook-service, namespace: system, path: /" + name + "}}",
	}
	for _, field := range defaults {
		key, _, _ := strings.Cut(field, ":")
		replacesIt := func(given string) bool { return strings.HasPrefix(given, key+":") }
		if !slices.ContainsFunc(fields, replacesIt) {
			fields = append(fields, field)
		}
	}
	return "{" + strings.Join(fields, ", ") + "}"
}

// Rules writes the rules field with one rule. Resources and operations are lists apart by commas.
func Rules(group, resources, operations string) string {
	quoted := func(list string) []byte { return jsondoc.Encode(strings.Split(list, ",")) }
	return fmt.Sprintf(`rules: [{apiGroups: [%q], apiVersions: ["*"], resources: %s, operations: %s}]`,
		group, quoted(resources), quoted(operations))
}

// UnusedRules writes a rules field that matches no request of any test.
func UnusedRules() string { return Rules("", "limitranges", "CREATE") }

// InNamespaces writes a namespaceSelector field for the users' namespaces.
func InNamespaces(users ...*User) string {
	var namespaces []string
	for _, u := range users {
		namespaces = append(namespaces, u.Namespace)
	}
	const form = "namespaceSelector: {matchExpressions: " +
		"[{key: kubernetes.io/metadata.name, operator: In, values: [%s]}]}"
	return fmt.Sprintf(form, strings.Join(namespaces, ","))
}

// CRD writes things.GROUP with v1, which is stored, and v2. Conversion is the value of that field.
func CRD(group, conversion string) string {
	const schema = "schema: {openAPIV3Schema: {type: object, properties: {" +
		"spec: {type: object, properties: {a: {type: string}, b: {type: string}}}, " +
		"status: {type: object, properties: {a: {type: string}}}}}}"
	return fmt.Sprintf(`---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.%s}
spec:
  group: %[1]s
  names: {kind: Thing, plural: things}
  scope: Namespaced
  conversion: %s
  versions:
  - {name: v1, served: true, storage: true, subresources: {status: {}}, %s}
  - {name: v2, served: true, storage: false, subresources: {status: {}}, %[3]s}
`, group, conversion, schema)
}

// ConversionAt writes a CRD's conversion by the webhook in a clientConfig field.
func ConversionAt(clientConfig string) string {
	return "{strategy: Webhook, webhook: {conversionReviewVersions: [v1], " + clientConfig + "}}"
}

// Thing writes an object of such a CRD.
func Thing(group, version, name string) string {
	const form = "{apiVersion: %s/%s, kind: Thing, metadata: {name: %s}, spec: {a: one, b: two}}"
	return fmt.Sprintf(form, group, version, name)
}

// Add writes a JSON patch that sets one path to a JSON value.
func Add(path, value string) string {
	return fmt.Sprintf(`[{"op":"add","path":%q,"value":%s}]`, path, value)
}

// Replace writes a JSON patch that changes one existing path to a JSON value.
func Replace(path, value string) string {
	return fmt.Sprintf(`[{"op":"replace","path":%q,"value":%s}]`, path, value)
}

// Remove writes a JSON patch that removes one path.
func Remove(path string) string { return fmt.Sprintf(`[{"op":"remove","path":%q}]`, path) }

// Both joins two JSON patches into one.
func Both(first, second string) string {
	return strings.TrimSuffix(first, "]") + "," + strings.TrimPrefix(second, "[")
}
