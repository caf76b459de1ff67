package registration

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/whdev/whdev/internal/webhook"
)

func TestHowAnInstalledCRDDiffers(t *testing.T) {
	const installed = `{status: {storedVersions: [v1]},
  spec: {versions: [{name: v1, storage: true, schema: {openAPIV3Schema:
  {description: old, properties: {spec: {default: {a: 1, b: 2}, items: {properties: {size: {minimum: 1}}}}}}}}]}}`
	parse := func(text string) (crd *webhook.CRD) {
		if err := yaml.Unmarshal([]byte(text), &crd); err != nil {
			t.Fatal(err)
		}
		return crd
	}
	for _, test := range [][3]string{
		{"description: old", "description: new", ""},
		{"a: 1, b: 2", "b: 2, a: 1", ""},
		{"minimum: 1", "minimum: 2", "v1 has other rules for spec[].size"},
		{"size:", "age:", "v1 lacks spec[].age; v1 also has spec[].size"},
		{"name: v1", "name: v2", "it lacks v2"},
		{"storage: true", "storage: true, subresources: {status: {}}", "v1 has other subresources"},
	} {
		given := parse(strings.Replace(installed, test[0], test[1], 1))
		if got := strings.Join(Differences(given, parse(installed)), "; "); got != test[2] {
			t.Errorf("with %s: got %q", test[1], got)
		}
	}
}
