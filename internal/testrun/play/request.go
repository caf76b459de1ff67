package play

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/rest"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/cases"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
)

const (
	// DefaultUser makes the requests of steps that name no user.
	DefaultUser = "whdev-test"
	// requestTimeout is above the API server's own, whose error says more.
	requestTimeout = 70 * time.Second
)

// request is a step, with what the sandbox makes of it.
type request struct {
	cases.Step
	// resource is the subresource, if the step names one.
	resource kube.Resource
	// namespace is empty for a cluster-scoped object.
	namespace string
	operation admissionv1.Operation
	// body is the object, or for an UPDATE the patch.
	body      []byte
	patchType types.PatchType
}

// plan works out what kubectl apply would send for a step.
func (c *progress) plan(ctx context.Context, step cases.Step) (r request, err error) {
	r = request{Step: step}
	r.resource, err = resourceOf(c.served, step)
	if err != nil {
		return r, err
	}
	if r.resource.Namespaced {
		r.namespace = cmp.Or(step.Namespace, metav1.NamespaceDefault)
	}
	for _, segment := range []string{r.Name, r.namespace} {
		if problems := rest.IsValidPathSegmentName(segment); len(problems) > 0 {
			return r, fmt.Errorf("the name %q %s", segment, problems[0])
		}
	}

	live, err := c.live(ctx, r)
	if err != nil {
		return r, err
	}
	r.operation = operationOf(step, live != nil)
	if r.operation == admissionv1.Update {
		return r, r.makePatch(c.applied[r.path()], live)
	}
	r.body = r.document(r.Object)
	return r, nil
}

func resourceOf(served *kube.Discovery, step cases.Step) (kube.Resource, error) {
	main, isServed := served.ForKind(step.Kind)
	if !isServed {
		return main, notServed(served, step.Kind)
	}
	var others []string
	for _, resource := range served.Resources {
		isSibling := resource.GroupVersionResource == main.GroupVersionResource
		switch {
		case !isSibling || resource.Subresource == "proxy": // which would have the API server dial out
		case resource.Subresource == step.Subresource:
			return resource, nil
		case resource.Subresource != "" && !slices.Contains(others, resource.Subresource):
			others = append(others, resource.Subresource)
		}
	}
	return main, fmt.Errorf("a case cannot send to %s/%s; the subresources of %[1]s are: %[3]s",
		main.Resource, step.Subresource, cmp.Or(strings.Join(others, ", "), "none"))
}

func notServed(served *kube.Discovery, kind schema.GroupVersionKind) error {
	var known []string
	for _, resource := range served.Resources {
		known = append(known, resource.Kind.GroupVersion().String()+" "+resource.Kind.Kind)
	}
	wanted := kind.GroupVersion().String() + " " + kind.Kind
	return fmt.Errorf("the sandbox does not serve %s%s", wanted,
		cmp.Or(words.DidYouMean(wanted, known), "; name its CRD with -f"))
}

// live is the stored object that a step is about, or nil if it has to be created.
func (c *progress) live(ctx context.Context, r request) (jsondoc.Object, error) {
	if r.Name == "" {
		return nil, nil
	}
	live, err := get(ctx, c.client, r.objectPath())
	mustExist := r.Delete || r.Subresource != ""
	switch {
	case apierrors.IsNotFound(err) && mustExist:
		return nil, errors.New("there is no such object; an earlier document must create it, and be accepted")
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, &FailedError{Err: err}
	}
	return live, nil
}

func get(ctx context.Context, client *kube.Client, path string) (jsondoc.Object, error) {
	got := do(ctx, client.Request(http.MethodGet, path))
	return got.object, got.err
}

func operationOf(step cases.Step, exists bool) admissionv1.Operation {
	switch {
	case step.Delete:
		return admissionv1.Delete
	case kube.IsConnect(step.Subresource):
		return admissionv1.Connect
	case kube.IsPosted(step.Subresource) || !exists:
		return admissionv1.Create
	}
	return admissionv1.Update
}

func (r request) objectPath() string { return path.Join(r.resource.Path(r.namespace), r.Name) }

func (r request) path() string { return path.Join(r.objectPath(), r.Subresource) }

func (r request) statusPath() string { return path.Join(r.objectPath(), "status") }

// hasOwnKind is true of a subresource that takes another kind than its object's, as scale does.
func (r request) hasOwnKind() bool { return r.resource.Kind != r.Kind }

// document is one of the case's as the resource takes it. What the API server sets is left out, since a
// manifest from kubectl get has another cluster's.
func (r request) document(object jsondoc.Object) []byte {
	if object == nil {
		return []byte("{}")
	}
	doc := jsondoc.Get[jsondoc.Object](jsondoc.Parse(jsondoc.Encode(object)))
	cases.RemoveServerMetadata(doc)
	doc["apiVersion"], doc["kind"] = r.resource.Kind.ToAPIVersionAndKind()
	return jsondoc.Encode(doc)
}

// makePatch sets what the document has, and removes what only the one before it had.
func (r *request) makePatch(before, live jsondoc.Object) (err error) {
	original, modified, current := r.document(before), r.document(r.Object), jsondoc.Encode(live)
	if r.hasOwnKind() {
		current = []byte("{}")
	}

	goType := kube.GoType(r.resource.Kind)
	if goType == nil || r.hasOwnKind() {
		r.patchType = types.MergePatchType
		r.body, err = jsonmergepatch.CreateThreeWayJSONMergePatch(original, modified, current)
	} else {
		r.patchType = types.StrategicMergePatchType
		fields := strategicpatch.PatchMetaFromStruct{T: goType}
		r.body, err = strategicpatch.CreateThreeWayMergePatch(original, modified, current, fields, true)
	}
	if err != nil && r.isSecret() { // it quotes the object
		return errors.New("the document does not fit a Secret")
	}
	return err
}

func (r request) isSecret() bool { return r.Kind.GroupKind() == schema.GroupKind{Kind: "Secret"} }

// user is the name that a webhook sees.
func (r request) user() string {
	if r.Setup {
		return names.SetupUser
	}
	return cmp.Or(r.User, DefaultUser)
}

// answer is the API server's.
type answer struct {
	object jsondoc.Object
	err    error
}

// storedName is that of the object which the request has stored, or "".
func (a answer) storedName(r request) string {
	isWrite := r.operation == admissionv1.Create || r.operation == admissionv1.Update
	if a.err != nil || !isWrite {
		return ""
	}
	return jsondoc.Get[string](a.object, "metadata", "name")
}

func (r request) send(ctx context.Context, client *kube.Client) answer {
	var sent *rest.Request
	switch r.operation {
	case admissionv1.Delete:
		sent = client.Request(http.MethodDelete, r.path())
	case admissionv1.Connect:
		sent = r.withOptions(client.Request(http.MethodPost, r.path()))
	case admissionv1.Update:
		sent = strictly(client.Request(http.MethodPatch, r.path()), r.body).
			SetHeader("Content-Type", string(r.patchType)).
			Param("fieldManager", names.FieldManager)
	case admissionv1.Create:
		sent = strictly(client.Request(http.MethodPost, r.createPath()), r.body)
	}
	if r.Setup {
		return do(ctx, asSetup(sent))
	}
	return do(ctx, as(sent, r.user(), r.Groups...))
}

func (r request) createPath() string {
	if r.Subresource != "" {
		return r.path()
	}
	return r.resource.Path(r.namespace)
}

// strictly has a misspelt field refused, as kubectl does.
func strictly(sent *rest.Request, body []byte) *rest.Request {
	return sent.Param("fieldValidation", metav1.FieldValidationStrict).Body(body)
}

// withOptions passes on the fields of a CONNECT's document, such as command and container.
func (r request) withOptions(sent *rest.Request) *rest.Request {
	options := maps.Clone(r.Object)
	for _, key := range []string{"apiVersion", "kind", "metadata", "spec", "status"} {
		delete(options, key)
	}
	for key, option := range options {
		values, isList := option.(jsondoc.List)
		if !isList {
			values = jsondoc.List{option}
		}
		for _, value := range values {
			sent.Param(key, fmt.Sprint(value))
		}
	}
	return sent
}

func as(sent *rest.Request, user string, groups ...string) *rest.Request {
	return sent.SetHeader(authenticationv1.ImpersonateUserHeader, user).
		SetHeader(authenticationv1.ImpersonateGroupHeader, groups...)
}

// do sends a request once. A second try would call the webhook again.
func do(ctx context.Context, sent *rest.Request) answer {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result := sent.MaxRetries(0).Do(ctx)
	body, _ := result.Raw() // Error has more of the error
	return answer{object: jsondoc.Get[jsondoc.Object](jsondoc.Parse(body)), err: result.Error()}
}
