package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/whdev/whdev/internal/kube"
)

// maxDeleteOptions is far above any real DeleteOptions.
const maxDeleteOptions = 1 << 20

// markedDryRun is the dryRun option of a gateway's requests. An API server takes a value that is
// repeated, and passes the list on to webhooks, so it tells those requests from anyone else's.
func markedDryRun() []string { return []string{metav1.DryRunAll, metav1.DryRunAll, metav1.DryRunAll} }

// CausedReview reports whether an AdmissionReview is for a write that a gateway made a dry run.
func CausedReview(body []byte) bool {
	if !bytes.Contains(body, []byte(`"All","All"`)) { // which spares the parsing of all other calls
		return false
	}
	var review struct {
		Request struct{ Options struct{ DryRun []string } }
	}
	return json.Unmarshal(body, &review) == nil && slices.Equal(review.Request.Options.DryRun, markedDryRun())
}

// makeHarmless leaves a read as it is, makes a write a dry run, and says why anything else cannot go on.
func makeHarmless(r *http.Request, mayBeAggregated func(schema.GroupVersionResource) bool) error {
	info, err := parseRequest(r)
	if err != nil {
		return err
	}
	isStream := r.Header.Get("Upgrade") != "" || info.Verb == "proxy" || kube.IsConnect(info.Subresource)
	if isStream {
		return errors.New("exec, attach, port-forward and proxy have no dry run")
	}
	isRead := r.Method == http.MethodGet || r.Method == http.MethodHead
	if isRead || isReview(r.Method, info) {
		return nil
	}

	resource := schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}
	switch {
	case !info.IsResourceRequest || !hasDryRun(info.Subresource):
		return fmt.Errorf("%s %s has no dry run", r.Method, r.URL.Path)
	case resource.Group == coordinationv1.GroupName:
		return errors.New("grants it no Lease, so that the installed controllers stay the leaders")
	case resource.Group != "" && mayBeAggregated(resource):
		return fmt.Errorf("%s is an aggregated API, which might not honour a dry run, "+
			"or you may get neither its APIService nor its CRD", resource.Group)
	}

	query := r.URL.Query()
	query["dryRun"] = markedDryRun()
	r.URL.RawQuery = query.Encode()
	if r.Method == http.MethodDelete {
		return markDeleteOptions(r)
	}
	return nil
}

// parseRequest reads a request as the API server would. It refuses a path such as log/../exec, which
// something on the way might read otherwise.
func parseRequest(r *http.Request) (*request.RequestInfo, error) {
	paths := request.RequestInfoFactory{
		APIPrefixes:          sets.NewString("api", "apis"),
		GrouplessAPIPrefixes: sets.NewString("api"),
	}
	info, err := paths.NewRequestInfo(r)
	isClean := path.Clean(r.URL.Path) == cmp.Or(strings.TrimSuffix(r.URL.Path, "/"), "/")
	if err != nil || !isClean {
		return nil, fmt.Errorf("%s is no path of the API", r.URL.Path)
	}
	return info, nil
}

// isReview reports whether a request only asks who someone is, or what they may do.
func isReview(method string, info *request.RequestInfo) bool {
	inReviewGroup := info.APIGroup == authenticationv1.GroupName || info.APIGroup == authorizationv1.GroupName
	return method == http.MethodPost && inReviewGroup && strings.HasSuffix(info.Resource, "reviews")
}

// hasDryRun knows the subresources that honour one. The resource itself is "".
func hasDryRun(subresource string) bool {
	switch subresource {
	case "", "status", "scale", "finalize", "eviction", "binding", "approval", "ephemeralcontainers", "resize":
		return true
	}
	return false
}

// markDeleteOptions is needed because the API server ignores the query of a DELETE that has a body.
func markDeleteOptions(r *http.Request) error {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxDeleteOptions))
	if err == nil && len(body) > 0 {
		body, err = withDryRunOption(body)
	}
	if err != nil {
		return fmt.Errorf("the DeleteOptions cannot be made a dry run: %w", err)
	}
	r.Header.Set("Content-Type", "application/json")
	r.Body = io.NopCloser(bytes.NewReader(body))
	r.ContentLength = int64(len(body))
	r.TransferEncoding = nil
	return nil
}

func withDryRunOption(body []byte) ([]byte, error) {
	var options metav1.DeleteOptions
	if json.Unmarshal(body, &options) != nil { // typed clients send protobuf
		decoded, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, &options)
		if err != nil {
			return nil, err
		}
		if decoded != &options {
			return nil, errors.New("the body is of another kind")
		}
	}
	options.TypeMeta = metav1.TypeMeta{}
	options.DryRun = markedDryRun()
	return json.Marshal(options)
}
