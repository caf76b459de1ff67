package cases

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/redact"
)

func TestAManifestLacksWhatASandboxWouldRefuse(t *testing.T) {
	const job = `{"apiVersion":"batch/v1","kind":"Job","metadata":{},"spec":{`
	const labelled = `"selector":{},"template":{"metadata":{"labels":{"app":"a","controller-uid":"1"}}}}}`
	pullSecret := func(value string) string {
		encoded := base64.StdEncoding.EncodeToString([]byte(value))
		return `{"apiVersion":"v1","kind":"Secret","metadata":{},"data":{".dockerconfigjson":"` + encoded + `"}}`
	}
	for stored, want := range map[string]string{
		job + labelled: `"spec":{"template":{"metadata":{"labels":{"app":"a"}}}}`,
		job + `"manualSelector":true,` + labelled: labelled,
		pullSecret(redact.Withheld):               `".dockerconfigjson":"e30="`,
		pullSecret("[]"):                          `".dockerconfigjson":"W10="`,
	} {
		if got := string(jsondoc.Encode(manifestOf([]byte(stored), ""))); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", stored, got)
		}
	}
}

func TestAPodGetsItsRuntimeClass(t *testing.T) {
	pod := manifestOf([]byte(`{"kind":"Pod","spec":{"runtimeClassName":"kata","overhead":{"cpu":"1"}}}`), "")
	got := string(jsondoc.Encode(classesFor(pod)))
	if !strings.Contains(got, `"name":"kata"},"overhead":{"podFixed":{"cpu":"1"}}`) {
		t.Error(got)
	}
}
