package harness

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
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

// Has is an error unless the object or the error has every part.
func (a Answer) Has(parts ...string) error { return Has(a.String(), parts...) }

// Name is the object's.
func (a Answer) Name() string { return jsondoc.Get[string](a.Object, "metadata", "name") }

// Label is one of the object's.
func (a Answer) Label(key string) string {
	return jsondoc.Get[string](a.Object, "metadata", "labels", key)
}

// Items are the list's.
func (a Answer) Items() jsondoc.List { return jsondoc.Get[jsondoc.List](a.Object, "items") }

// Do sends a request.
func Do(request *rest.Request) Answer {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	result := request.MaxRetries(0).Do(ctx)
	raw, _ := result.Raw() // Error has more to say
	answer := Answer{Object: jsondoc.Parse(raw), Err: result.Error()}
	for _, warning := range result.Warnings() {
		answer.Warnings = append(answer.Warnings, warning.Text)
	}
	return answer
}

// Locate returns where a YAML object is created, and the object as JSON.
func (u *User) Locate(yaml string) (collection string, body []byte) {
	u.Helper()
	documents, err := manifests.Documents([]byte(yaml))
	u.Must(err)
	var object unstructured.Unstructured
	u.Must(object.UnmarshalJSON(documents[0]))

	guessed, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	resource := kube.Resource{GroupVersionResource: guessed, Namespaced: !isClusterScoped(object.GetKind())}
	return resource.Path(cmp.Or(object.GetNamespace(), u.Namespace)), documents[0]
}

func isClusterScoped(kind string) bool {
	return kind == "Namespace" || kind == "CustomResourceDefinition" || kind == "RuntimeClass" ||
		strings.HasPrefix(kind, "Cluster") || strings.HasSuffix(kind, "WebhookConfiguration")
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
	request := u.Admin.Request(http.MethodPatch, path).SetHeader("Content-Type", "application/apply-patch+yaml")
	return Do(request.Param("fieldManager", manager).Body(body))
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
func (u *User) Patch(path, patch string) Answer { return Do(u.PatchRequest(path, patch)) }

// PatchRequest prepares what Patch sends.
func (u *User) PatchRequest(path, patch string) *rest.Request {
	contentType := "application/merge-patch+json"
	if strings.HasPrefix(patch, "[") {
		contentType = "application/json-patch+json"
	}
	request := u.Admin.Request(http.MethodPatch, path).SetHeader("Content-Type", contentType)
	return request.Param("fieldManager", "tester").Body([]byte(patch))
}

// Gone is an error unless the API server says that it has no such object.
func (u *User) Gone(path string) error {
	answer := u.Get(path)
	return Expect(apierrors.IsNotFound(answer.Err), "%s gives %s", path, answer)
}

// Things is the path of the user's objects of the CRD for a group.
func (u *User) Things(group, version string) string {
	return fmt.Sprintf("/apis/%s/%s/namespaces/%s/things", group, version, u.Namespace)
}

// CRDPath is the path of the CRD for a group.
func CRDPath(group string) string { return names.CRDsPath + "/things." + group }

// OwnerPath is the path of a generation's owner ClusterRole.
func OwnerPath(generation string) string { return names.ClusterRolesPath + "/whdev-run-" + generation }

// In is the path of something in the user's namespace, in the core group.
func (u *User) In(rest string) string { return "/api/v1/namespaces/" + u.Namespace + "/" + rest }

// Install creates each document, and deletes it after the test.
func (u *User) Install(yaml string) {
	u.Helper()
	documents, err := manifests.Documents([]byte(yaml))
	u.Must(err)
	for _, document := range documents {
		u.installOne(string(document))
	}
}

func (u *User) installOne(document string) {
	u.Helper()
	collection, _ := u.Locate(document)
	var created Answer
	// An earlier test's object of that name may still be going.
	u.Within(20*time.Second, "creating in "+collection, func() error {
		created = u.Create(document)
		return created.Err
	})

	path := collection + "/" + created.Name()
	if collection != names.CRDsPath {
		u.Cleanup(func() { u.Delete(path) })
		return
	}
	u.Cleanup(func() { u.RemoveCRD(created.Name()) })
	u.Eventually("the CRD is established", func() error { return u.Get(path).Has(`"InitialNamesAccepted"`) })
}

// RemoveCRD deletes one even though its conversion webhook is gone.
func (u *User) RemoveCRD(name string) {
	u.Helper()
	path := names.CRDPath(name)
	u.Patch(path, Add("/spec/conversion", `{"strategy":"None"}`))
	u.Delete(path)
	u.Eventually("the CRD is gone", func() error { return u.Gone(path) })
}

// Essence reads an object, and returns it without what any write changes.
func (u *User) Essence(path string) string {
	u.Helper()
	answer := u.Get(path)
	for _, key := range []string{"resourceVersion", "generation", "managedFields"} {
		jsondoc.Delete(answer.Object, "metadata", key)
	}
	jsondoc.Delete(answer.Object, "status")
	return u.Accepted(answer)
}
