package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/whdev/whdev/internal/base/timeouts"
)

// Watch calls changed with each version of the object at objectPath, the
// deleted one included, until ctx ends. It can miss versions while the
// connection is down, so callers also poll.
func (c *Client) Watch(ctx context.Context, objectPath string, changed func(object metav1.ObjectMeta, deleted bool)) {
	collection, name := path.Split(objectPath)
	for ctx.Err() == nil {
		stream, err := c.Request(http.MethodGet, collection).Param("watch", "true").Param("fieldSelector", "metadata.name="+name).Stream(ctx)
		if err == nil {
			for events := json.NewDecoder(stream); ; {
				var event struct {
					Type   watch.EventType
					Object metav1.PartialObjectMetadata
				}
				if events.Decode(&event) != nil || event.Type == watch.Error {
					break
				}
				changed(event.Object.ObjectMeta, event.Type == watch.Deleted)
			}
			_ = stream.Close()
		}
		select {
		case <-ctx.Done():
		case <-time.After(2 * time.Second):
		}
	}
}

// Now is the API server's time, to the second. A laptop's clock may be far off.
func (c *Client) Now(ctx context.Context) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, timeouts.APIRequest)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.Request(http.MethodGet, "/version").URL().String(), nil)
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

// LastWriter names the field manager, other than except, that last changed an object.
func LastWriter(object metav1.ObjectMeta, except string) string {
	entries := slices.DeleteFunc(slices.Clone(object.ManagedFields), func(e metav1.ManagedFieldsEntry) bool {
		return e.Manager == except || e.Time == nil || e.Subresource != ""
	})
	if len(entries) == 0 {
		return "an unknown writer"
	}
	slices.Reverse(entries) // of two in one second, the later entry wins
	return slices.MaxFunc(entries, func(a, b metav1.ManagedFieldsEntry) int { return a.Time.Compare(b.Time.Time) }).Manager
}
