// Package rawclient is a small Kubernetes client for the relay, which may import only the
// standard library. The rest of whdev uses it for edits that must not overwrite another writer's.
package rawclient

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/whdev/whdev/internal/kube/names"
)

// API is the little of a Kubernetes client that undoing needs.
type API struct {
	// Base is the API server's URL, and Client adds the credentials.
	Base   string
	Client *http.Client
}

// StatusError is a refusal by the API server.
type StatusError struct {
	Code    int
	Message string
}

func (e *StatusError) Error() string { return e.Message }

// HasCode reports whether err is a refusal with the given HTTP status.
func HasCode(err error, code int) bool {
	var status *StatusError
	return errors.As(err, &status) && status.Code == code
}

// InCluster returns the API as a pod's service account sees it.
func InCluster() (API, error) {
	const folder = "/var/run/secrets/kubernetes.io/serviceaccount/"
	ca, err := os.ReadFile(folder + "ca.crt")
	if err != nil {
		return API{}, fmt.Errorf("reading the service account: %w", err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	next := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, IdleConnTimeout: 5 * time.Second}
	return API{
		Base:   "https://" + net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")),
		Client: &http.Client{Transport: tokenFile{folder + "token", next}},
	}, nil
}

// tokenFile reads the token for each request, because the kubelet rotates it.
type tokenFile struct {
	path string
	next http.RoundTripper
}

func (t tokenFile) RoundTrip(r *http.Request) (*http.Response, error) {
	token, err := os.ReadFile(t.path)
	if err != nil {
		return nil, err
	}
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	return t.next.RoundTrip(r)
}

// Do sends one request, and returns the body of a successful response.
func (a API) Do(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(a.Base, "/")+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/json-patch+json")
		request.URL.RawQuery = "fieldManager=" + names.FieldManager
	}
	response, err := a.Client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	reply, err := io.ReadAll(io.LimitReader(response.Body, 16<<20))
	if err != nil || response.StatusCode < http.StatusMultipleChoices {
		return reply, err
	}
	status := struct{ Message string }{response.Status}
	_ = json.Unmarshal(reply, &status) // the status line serves if this is no Status
	return nil, &StatusError{response.StatusCode, status.Message}
}

// Get reads the object at path.
func Get[T any](ctx context.Context, api API, path string) (object T, err error) {
	stored, err := api.Do(ctx, http.MethodGet, path, nil)
	if err == nil {
		err = json.Unmarshal(stored, &object)
	}
	return object, err
}

// Op is one operation of a JSON patch.
type Op struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

// Set is the operation that gives path a value, which must be plain data.
func Set[T any](path string, value T) Op {
	encoded, _ := json.Marshal(value) // plain data always encodes
	return Op{"add", path, encoded}
}

// Remove is the operation that deletes path.
func Remove(path string) Op { return Op{Op: "remove", Path: path} }

// AnnotationPath is the JSON pointer to an annotation.
func AnnotationPath(key string) string {
	return "/metadata/annotations/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(key)
}

// Metadata is the part of an object's metadata that an edit reads.
type Metadata struct {
	UID             string
	ResourceVersion string
	Labels          map[string]string
	Annotations     map[string]string
	Finalizers      []string
}

// Edit reads the object at path, asks change for a patch, and applies it only
// if nobody wrote meanwhile. Otherwise it starts again.
func Edit[T any](ctx context.Context, api API, path string, change func(current *T) ([]Op, error)) error {
	var err error
	for range 20 {
		if err = editOnce(ctx, api, path, change); !HasCode(err, http.StatusConflict) {
			break
		}
	}
	return err
}

func editOnce[T any](ctx context.Context, api API, path string, change func(*T) ([]Op, error)) error {
	stored, err := api.Do(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	var current T
	var head struct{ Metadata Metadata }
	if err := errors.Join(json.Unmarshal(stored, &current), json.Unmarshal(stored, &head)); err != nil {
		return err
	}
	ops, err := change(&current)
	if err != nil || len(ops) == 0 {
		return err
	}
	// Setting the version that was read turns a lost race into a 409, unless
	// the other edit made an operation misfit, which gives a 422 first.
	version := Set("/metadata/resourceVersion", head.Metadata.ResourceVersion)
	patch, err := json.Marshal(append(ops, version))
	if err != nil {
		return err
	}
	_, err = api.Do(ctx, http.MethodPatch, path, patch)
	if HasCode(err, http.StatusUnprocessableEntity) && api.changedSince(ctx, path, head.Metadata.ResourceVersion) {
		return &StatusError{http.StatusConflict, err.Error()}
	}
	return err
}

func (a API) changedSince(ctx context.Context, path, version string) bool {
	head, err := Get[struct{ Metadata Metadata }](ctx, a, path)
	return err == nil && head.Metadata.ResourceVersion != version
}
