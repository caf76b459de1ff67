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
	const (
		pods  = "/api/v1/namespaces/a/pods"
		lease = "/apis/coordination.k8s.io/v1/namespaces/a/leases/b"
		// Any other want is the query that goes on.
		refused = "refused"
		dryRun  = "dryRun=All&dryRun=All&dryRun=All"
	)
	isAggregated := func(resource schema.GroupVersionResource) bool {
		return resource.Group == "aggregated.example.com"
	}
	for _, test := range []struct{ method, target, want string }{
		{"GET", pods + "?watch=true", "watch=true"},
		{"GET", "/apis/", ""},
		{"GET", pods + "/b/log", ""},
		{"GET", lease, ""},
		{"POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", ""},
		{"POST", pods, dryRun},
		{"PUT", pods + "/b/status?dryRun=", dryRun},
		{"DELETE", pods + "?a=b;c", dryRun},
		{"POST", "/apis/example.com/v1/subjectaccessreviews", dryRun},
		{"PUT", "/api/v1/namespaces/a/finalize", dryRun},
		{"GET", pods + "/b/exec", refused},
		{"GET", "/api/v1/nodes/a/proxy/run", refused},
		{"GET", "/api/v1/proxy/nodes/a", refused},
		{"GET", pods + "/b/log/../exec", refused},
		{"POST", "/api/v1/namespaces/a/serviceaccounts/b/token", refused},
		{"PUT", "/debug/flags/v", refused},
		{"PUT", lease, refused},
		{"POST", "/apis/aggregated.example.com/v1/things", refused},
	} {
		r := httptest.NewRequestWithContext(t.Context(), test.method, test.target, nil)
		err := makeHarmless(r, isAggregated)
		got := r.URL.RawQuery
		if err != nil {
			got = refused
		}
		if got != test.want {
			t.Errorf("%s %s: got %q, %v", test.method, test.target, got, err)
		}
	}
}

func TestABodyCannotUndoTheDryRunOfADelete(t *testing.T) {
	for _, test := range []struct{ body, want string }{
		{
			`{"kind":"DeleteOptions","apiVersion":"v1","gracePeriodSeconds":0,"dryRun":[]}`,
			`{"gracePeriodSeconds":0,"dryRun":["All","All","All"]}`,
		},
		{"null", `{"dryRun":["All","All","All"]}`},
		{"\xff", ""},
	} {
		body := strings.NewReader(test.body)
		r := httptest.NewRequestWithContext(t.Context(), http.MethodDelete, "/api/v1/namespaces/a", body)
		err := makeHarmless(r, nil)
		if got, _ := io.ReadAll(r.Body); string(got) != test.want || (err != nil) != (test.want == "") {
			t.Errorf("%s: got %s, %v", test.body, got, err)
		}
	}
}

func TestOnlyAGatewaysDryRunsAreKnownInAReview(t *testing.T) {
	for review, want := range map[string]bool{
		`{"request":{"options":{"dryRun":["All","All","All"]}}}`:            true,
		`{"request":{"options":{"dryRun":["All"]}}}`:                        false,
		`{"request":{"object":{"options":{"dryRun":["All","All","All"]}}}}`: false,
		`"All","All"`: false,
	} {
		if got := CausedReview([]byte(review)); got != want {
			t.Errorf("%s: got %v", review, got)
		}
	}
}
