package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/kube/names"
)

// Request starts a JSON request for any path.
func (c *Client) Request(method, path string) *rest.Request {
	request := c.Discovery().RESTClient().Verb(method).AbsPath(path).SetHeader("Accept", "application/json")
	if method == http.MethodPost || method == http.MethodPut {
		request.SetHeader("Content-Type", "application/json").Param("fieldManager", names.FieldManager)
	}
	return request
}

// Into sends a request and decodes its reply.
func Into[T any](ctx context.Context, request *rest.Request) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeouts.APIRequest)
	defer cancel()
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	reply, _ := result.Raw() // its error was checked above
	var into T
	return &into, json.Unmarshal(reply, &into)
}

// Get reads the object or list at path.
func Get[T any](ctx context.Context, c *Client, path string) (*T, error) {
	return Into[T](ctx, c.Request(http.MethodGet, path))
}

// Send writes an object with POST or PUT, and returns it as it was stored.
func Send[T any](ctx context.Context, request *rest.Request, object *T) (*T, error) {
	body, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	return Into[T](ctx, request.Body(body))
}

// ListMetadata lists only the metadata of the objects that request names.
func ListMetadata(ctx context.Context, request *rest.Request) (*metav1.PartialObjectMetadataList, error) {
	const metadataOnly = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
	return Into[metav1.PartialObjectMetadataList](ctx, request.SetHeader("Accept", metadataOnly))
}

// Now is the API server's time, to the second. A laptop's clock may be far off.
func (c *Client) Now(ctx context.Context) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, timeouts.APIRequest)
	defer cancel()
	address := c.Request(http.MethodGet, "/version").URL().String()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return time.Time{}, err
	}
	response, err := c.API.Client.Do(request)
	if err != nil {
		return time.Time{}, fmt.Errorf("reading the API server's clock: %w", err)
	}
	_ = response.Body.Close()
	return http.ParseTime(response.Header.Get("Date"))
}

// Service reads one.
func (c *Client) Service(ctx context.Context, namespace, name string) (*corev1.Service, error) {
	request := c.Request(http.MethodGet, "/api/v1").Namespace(namespace).Resource("services").Name(name)
	return Into[corev1.Service](ctx, request)
}
