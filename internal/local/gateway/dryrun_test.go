package gateway

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestWhatGoesOn(t *testing.T) {
	const pods, refused = "/api/v1/namespaces/a/pods", "refused"
	for line, want := range map[string]string{
		"GET " + pods + "?watch=true": "watch=true", "GET /apis/": "", "GET " + pods + "/b/log": "",
		"GET /apis/coordination.k8s.io/v1/namespaces/a/leases/b":  "",
		"POST /apis/authorization.k8s.io/v1/subjectaccessreviews": "",
		"POST " + pods: "dryRun=All", "PUT " + pods + "/b/status?dryRun=": "dryRun=All", "DELETE " + pods + "?a=b;c": "dryRun=All",
		"POST /apis/example.com/v1/subjectaccessreviews": "dryRun=All", "PUT /api/v1/namespaces/a/finalize": "dryRun=All",
		"GET " + pods + "/b/exec": refused, "GET /api/v1/nodes/a/proxy/run": refused, "GET /api/v1/proxy/nodes/a": refused,
		"GET " + pods + "/b/log/../exec": refused, "POST /api/v1/namespaces/a/serviceaccounts/b/token": refused, "PUT /debug/flags/v": refused,
		"PUT /apis/coordination.k8s.io/v1/namespaces/a/leases/b": refused, "POST /apis/aggregated.example.com/v1/things": refused,
	} {
		method, target, _ := strings.Cut(line, " ")
		r := httptest.NewRequestWithContext(t.Context(), method, target, nil)
		err := makeHarmless(r, func(resource schema.GroupVersionResource) bool { return resource.Group == "aggregated.example.com" })
		if got := r.URL.RawQuery; (err != nil) != (want == refused) || err == nil && got != want {
			t.Errorf("%s: got %q, %v", line, got, err)
		}
	}
}

func TestABodyCannotUndoTheDryRunOfADelete(t *testing.T) {
	for body, want := range map[string]string{
		`{"kind":"DeleteOptions","apiVersion":"v1","gracePeriodSeconds":0,"dryRun":[]}`: `{"gracePeriodSeconds":0,"dryRun":["All"]}`,
		"null": `{"dryRun":["All"]}`, "\xff": "",
	} {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodDelete, "/api/v1/namespaces/a", strings.NewReader(body))
		err := makeHarmless(r, nil)
		if got, _ := io.ReadAll(r.Body); string(got) != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %s, %v", body, got, err)
		}
	}
}
