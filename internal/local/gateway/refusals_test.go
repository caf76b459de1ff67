package gateway

import (
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whdev/whdev/internal/kube"
)

func TestWhatARequestNeeds(t *testing.T) {
	const apply = "application/apply-patch+yaml"
	for _, test := range []struct{ method, target, contentType, want string }{
		{"GET", "/api/v1/secrets?watch=1", "", ` {apiGroups: [""], resources: [secrets], verbs: [list, watch]}`},
		{"PUT", "/apis/a.test/v1/namespaces/b/things/c/status", "",
			`b {apiGroups: ["a.test"], resources: [things/status], verbs: [update], resourceNames: ["c"]}`},
		{"PATCH", "/api/v1/nodes/c", apply,
			` {apiGroups: [""], resources: [nodes], verbs: [create, patch], resourceNames: ["c"]}`},
		{"GET", "/metrics", "", ""},
	} {
		r := httptest.NewRequestWithContext(t.Context(), test.method, test.target, nil)
		r.Header.Set("Content-Type", test.contentType)
		var got string
		if needed, isResource := permissionFor(r); isResource {
			got = needed.Namespace + " " + needed.Rule()
		}
		if got != test.want {
			t.Errorf("%s %s: got %s", test.method, test.target, got)
		}
	}
}

func TestRefusalsAreLookedIntoAtABoundedRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f refusals
		asked := 0
		for i := range 1000 {
			if f.isDue(kube.Permission{Namespace: strconv.Itoa(i / 2), Names: []string{strconv.Itoa(i)}}) {
				asked++
			}
		}
		time.Sleep(askAgainAfter + time.Second)
		if again := f.isDue(kube.Permission{Namespace: "0"}); asked != maxRefusals || !again {
			t.Errorf("asked %d times, and later again: %v", asked, again)
		}
	})
}
