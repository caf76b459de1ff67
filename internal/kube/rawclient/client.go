// Package rawclient is a small Kubernetes client for the relay, which may import only the standard
// library. The rest of whdev uses its Edit for changes that must not overwrite another writer's.
package rawclient

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/whdev/whdev/internal/kube/names"
)

const (
	// requestTimeout is short, since every caller tries again.
	requestTimeout = 10 * time.Second
	// maxReply is far above the largest object that etcd stores.
	maxReply = 16 << 20
)

// API is a connection to an API server.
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

// IgnoreNotFound turns a refusal with the status 404 into nil.
func IgnoreNotFound(err error) error {
	if HasCode(err, http.StatusNotFound) {
		return nil
	}
	return err
}

// Metadata is the part of an object's metadata that this package's callers read.
type Metadata struct {
	UID             string
	ResourceVersion string
	Labels          map[string]string
	Annotations     map[string]string
	Finalizers      []string
}

// Object is any object, of which only the metadata is read.
type Object struct{ Metadata Metadata }

// Get reads the object at path.
func Get[T any](ctx context.Context, api API, path string) (T, error) {
	var object T
	stored, err := api.do(ctx, http.MethodGet, path, nil)
	if err != nil {
		return object, err
	}
	err = json.Unmarshal(stored, &object)
	return object, err
}

// Delete deletes the object at path, unless another with a different UID has taken its name.
func Delete(ctx context.Context, api API, path, uid string) error {
	options := Encode(map[string]map[string]string{"preconditions": {"uid": uid}})
	_, err := api.do(ctx, http.MethodDelete, path, options)
	return err
}

// Encode writes plain data as JSON, which cannot fail.
func Encode[T any](data T) []byte {
	encoded, _ := json.Marshal(data)
	return encoded
}

// do sends one request, and returns the body of a successful response.
func (a API) do(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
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
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
	if err != nil || response.StatusCode < http.StatusMultipleChoices {
		return reply, err
	}
	status := struct{ Message string }{Message: response.Status}
	_ = json.Unmarshal(reply, &status) // the status line serves if the reply is no Status
	return nil, &StatusError{Code: response.StatusCode, Message: status.Message}
}
