package gateway

import (
	"context"
	"maps"
	"net/http"
	"path"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/whdev/whdev/internal/kube"
)

const (
	// askAgainAfter is how long one kind of refusal is not looked into again.
	askAgainAfter = 10 * time.Second
	// maxRefusals is how many kinds are looked into within that time.
	maxRefusals = 64
)

// refusals finds out which of the API server's 403s come from a missing permission. Others come
// from admission, and only the API server can tell the two apart.
type refusals struct {
	mu    sync.Mutex
	asked map[string]time.Time
}

// explain asks in the background whether the client may make the request, and reports what it lacks.
func (f *refusals) explain(client *kube.Client, r *http.Request, report func(kube.Permission)) {
	needed, isResource := permissionFor(r)
	if !isResource || !f.isDue(needed) {
		return
	}
	go func() {
		missing, _ := client.Missing(context.Background(), []kube.Permission{needed}) // the process has the error
		for _, permission := range missing {
			permission.Names = nil
			report(permission)
		}
	}()
}

func (f *refusals) isDue(needed kube.Permission) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.asked, func(_ string, at time.Time) bool { return time.Since(at) > askAgainAfter })
	needed.Names = nil
	key := needed.Namespace + needed.Rule()
	if _, wasAsked := f.asked[key]; wasAsked || len(f.asked) >= maxRefusals {
		return false
	}
	if f.asked == nil {
		f.asked = map[string]time.Time{}
	}
	f.asked[key] = time.Now()
	return true
}

// permissionFor is what a request needs. An informer that is refused a list or a watch needs both.
func permissionFor(r *http.Request) (_ kube.Permission, isResource bool) {
	info, err := parseRequest(r)
	if err != nil || !info.IsResourceRequest {
		return kube.Permission{}, false
	}
	needed := kube.Permission{
		Group:     info.APIGroup,
		Resource:  path.Join(info.Resource, info.Subresource),
		Namespace: info.Namespace,
		Verbs:     []string{info.Verb},
	}
	if info.Name != "" {
		needed.Names = []string{info.Name}
	}
	switch {
	case info.Verb == "list" || info.Verb == "watch":
		needed.Verbs = []string{"list", "watch"}
	case r.Header.Get("Content-Type") == string(types.ApplyPatchType): // which creates what is not there
		needed.Verbs = []string{"create", "patch"}
	}
	return needed, true
}
