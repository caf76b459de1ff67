package harness

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// Paths of the two kinds of configuration.
const (
	Mutating   = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
	Validating = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
)

// Answer is the API server's to a request.
type Answer struct {
	Object   jsondoc.Value
	Warnings []string
	Err      error
}

// String is the error, or the object.
func (a Answer) String() string {
	if a.Err != nil {
		return a.Err.Error()
	}
	return string(jsondoc.Encode(a.Object))
}

// Label is one of the object's.
func (a Answer) Label(key string) string {
	return jsondoc.Get[string](a.Object, "metadata", "labels", key)
}

// Do sends a request.
func Do(request *rest.Request) (answer Answer) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	result := request.MaxRetries(0).Do(ctx)
	raw, _ := result.Raw() // Error has more to say
	for _, warning := range result.Warnings() {
		answer.Warnings = append(answer.Warnings, warning.Text)
	}
	answer.Object, answer.Err = jsondoc.Parse(raw), result.Error()
	return answer
}

// Locate returns where a YAML object is created, and the object as JSON.
func (u *User) Locate(yaml string) (collection string, body []byte) {
	u.Helper()
	documents, err := manifests.Documents([]byte(yaml))
	u.Must(err)
	var object unstructured.Unstructured
	u.Must(object.UnmarshalJSON(documents[0]))
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	kind := object.GetKind()
	namespaced := kind != "Namespace" && kind != "CustomResourceDefinition" && !strings.HasPrefix(kind, "Cluster") && !strings.HasSuffix(kind, "WebhookConfiguration")
	return kube.Resource{GroupVersionResource: resource, Namespaced: namespaced}.Path(cmp.Or(object.GetNamespace(), u.Namespace)), documents[0]
}

// Post prepares the create of a YAML object, in the user's namespace unless it names one.
func (u *User) Post(yaml string) *rest.Request {
	u.Helper()
	collection, body := u.Locate(yaml)
	return u.Admin.Discovery().RESTClient().Post().AbsPath(collection).Param("fieldManager", "tester").
		SetHeader("Accept", "application/json").SetHeader("Content-Type", "application/json").Body(body)
}

// Apply is a server-side apply of a YAML object, which takes no field by force.
func (u *User) Apply(manager, yaml string) Answer {
	u.Helper()
	collection, body := u.Locate(yaml)
	path := collection + "/" + jsondoc.Get[string](jsondoc.Parse(body), "metadata", "name")
	return Do(u.Admin.Request(http.MethodPatch, path).SetHeader("Content-Type", "application/apply-patch+yaml").Param("fieldManager", manager).Body(body))
}

// Create sends an object.
func (u *User) Create(yaml string) Answer { u.Helper(); return Do(u.Post(yaml)) }

// Try is Create as a dry run.
func (u *User) Try(yaml string) Answer { u.Helper(); return Do(u.Post(yaml).Param("dryRun", "All")) }

// Get reads an object or a list.
func (u *User) Get(path string) Answer { return Do(u.Admin.Request(http.MethodGet, path)) }

// Delete removes an object.
func (u *User) Delete(path string) Answer { return Do(u.Admin.Request(http.MethodDelete, path)) }

// Patch sends a JSON patch if it is a list, and a merge patch otherwise, as the field manager "tester".
func (u *User) Patch(path, patch string) Answer {
	kind := "application/merge-patch+json"
	if strings.HasPrefix(patch, "[") {
		kind = "application/json-patch+json"
	}
	return Do(u.Admin.Request(http.MethodPatch, path).SetHeader("Content-Type", kind).Param("fieldManager", "tester").Body([]byte(patch)))
}

// In is the path of something in the user's namespace, in the core group.
func (u *User) In(rest string) string { return "/api/v1/namespaces/" + u.Namespace + "/" + rest }

// Install creates each document, and deletes it after the test.
func (u *User) Install(yaml string) {
	u.Helper()
	documents, err := manifests.Documents([]byte(yaml))
	u.Must(err)
	for _, document := range documents {
		collection, _ := u.Locate(string(document))
		var created Answer
		// An earlier test's object of that name may still be going.
		u.Within(20*time.Second, "creating in "+collection, func() error { created = u.Create(string(document)); return created.Err })
		name := jsondoc.Get[string](created.Object, "metadata", "name")
		if collection != names.CRDsPath {
			u.Cleanup(func() { u.Delete(collection + "/" + name) })
			continue
		}
		u.Cleanup(func() { u.RemoveCRD(name) })
		u.Eventually("the CRD is established", func() error {
			return Expect(strings.Contains(u.Get(collection+"/"+name).String(), `"InitialNamesAccepted"`), "it is not")
		})
	}
}

// RemoveCRD deletes one even though its conversion webhook is gone.
func (u *User) RemoveCRD(name string) {
	u.Helper()
	path := names.CRDsPath + "/" + name
	u.Patch(path, `[{"op":"add","path":"/spec/conversion","value":{"strategy":"None"}}]`)
	u.Delete(path)
	u.Eventually("the CRD is gone", func() error { return Expect(u.Get(path).Err != nil, "it is there") })
}

// ConfigMap is one with a name and some data.
func ConfigMap(name string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {a: b}}", name)
}

// Pod is one that no node will take. More goes into its spec.
func Pod(name, more string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {schedulerName: none, containers: [{name: app, image: none}], %s}}", name, more)
}

// Leftovers is an error while anything labelled as whdev's is in the cluster.
func (u *User) Leftovers() error {
	for _, path := range []string{
		Mutating, Validating, names.ClusterRolesPath, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
		"/api/v1/pods", "/api/v1/services", "/api/v1/serviceaccounts", "/api/v1/namespaces",
	} {
		if err := u.noneAt(path); err != nil {
			return err
		}
	}
	return nil
}

// Registered is an error while whdev has a webhook configuration in the cluster.
func (u *User) Registered() error { return cmp.Or(u.noneAt(Mutating), u.noneAt(Validating)) }

func (u *User) noneAt(path string) error {
	list := Do(u.Admin.Request(http.MethodGet, path).Param("labelSelector", "app.kubernetes.io/managed-by=whdev"))
	if name := jsondoc.Get[string](list.Object, "items", "0", "metadata", "name"); name != "" {
		return fmt.Errorf("%s/%s is left", path, name)
	}
	return list.Err
}

// Load makes requests from a few callers until stop, which returns how many
// there were, and the errors.
func Load(callers int, pause time.Duration, request func() error) (stop func() (int, []error)) {
	var all sync.WaitGroup
	var mu sync.Mutex
	var stopped atomic.Bool
	var errs []error
	count := 0
	for range callers {
		all.Go(func() {
			for deadline := time.Now().Add(30 * time.Minute); !stopped.Load() && time.Now().Before(deadline); time.Sleep(pause) {
				err := request()
				mu.Lock()
				if count++; err != nil {
					errs = append(errs, err)
				}
				mu.Unlock()
			}
		})
	}
	return func() (int, []error) {
		stopped.Store(true)
		all.Wait()
		return count, errs
	}
}

// Essence is an object without what any write changes.
func Essence(a Answer) string {
	for _, key := range []string{"resourceVersion", "generation", "managedFields"} {
		jsondoc.Delete(a.Object, "metadata", key)
	}
	jsondoc.Delete(a.Object, "status")
	return a.String()
}
