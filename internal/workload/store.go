package workload

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/base/parallel"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// The kinds of Source.
const (
	ConfigMap = "ConfigMap"
	Secret    = "Secret"
)

// ErrAbsent reports a ConfigMap or Secret that exists nowhere.
var ErrAbsent = errors.New("is neither in the cluster nor in the input")

// Source names a ConfigMap or a Secret in a workload's namespace.
type Source struct{ Kind, Name string }

func (s Source) String() string { return s.Kind + " " + s.Name }

// Resource is where the API serves the source.
func (s Source) Resource() schema.GroupVersionResource {
	return corev1.SchemeGroupVersion.WithResource(strings.ToLower(s.Kind) + "s")
}

// Content is a source's data, or why there is none. That error completes "the Secret NAME ...".
type Content struct {
	Data map[string][]byte
	Err  error
}

// Store reads the sources of one namespace. It is for one goroutine at a time.
type Store struct {
	Namespace string
	// InputFirst prefers the input's version of a source to the cluster's.
	InputFirst bool

	// last has the latest good content of each source. As in a pod, that outlasts the object.
	last map[Source]Content
}

// Read returns the content of each source.
func (s *Store) Read(
	ctx context.Context, client *kube.Client, input *manifests.Input, sources []Source,
) map[Source]Content {
	given := s.contentsOf(input)
	contents := map[Source]Content{}
	var mu sync.Mutex
	_ = parallel.Each(sources, func(source Source) error { // each error is in its Content
		content := s.readOne(ctx, client, given, source)
		mu.Lock()
		defer mu.Unlock()
		contents[source] = content
		return nil
	})
	s.last = maps.Clone(contents)
	maps.DeleteFunc(s.last, func(_ Source, content Content) bool { return content.Err != nil })
	return contents
}

func (s *Store) readOne(ctx context.Context, client *kube.Client, given map[Source]Content, source Source) Content {
	fromInput, isGiven := given[source]
	if isGiven && s.InputFirst {
		return fromInput
	}
	data, err := s.get(ctx, client, source)
	if err == nil {
		return Content{Data: data}
	}

	last, wasRead := s.last[source]
	isOutage := !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err)
	switch {
	case wasRead && isOutage:
		return last
	case isGiven:
		return fromInput
	case wasRead:
		return last
	case apierrors.IsNotFound(err):
		return Content{Err: ErrAbsent}
	case apierrors.IsForbidden(err):
		return Content{Err: fmt.Errorf("is not yours to read: that takes get on %s in %s",
			source.Resource().Resource, s.Namespace)}
	}
	return Content{Err: fmt.Errorf("cannot be read: %w", err)}
}

func (s *Store) get(ctx context.Context, client *kube.Client, source Source) (map[string][]byte, error) {
	request := client.Request(http.MethodGet, "/api/v1").
		Namespace(s.Namespace).Resource(source.Resource().Resource).Name(source.Name)
	if source.Kind == Secret {
		secret, err := kube.Into[corev1.Secret](ctx, request)
		if err != nil {
			return nil, err
		}
		return secret.Data, nil
	}
	configMap, err := kube.Into[corev1.ConfigMap](ctx, request)
	if err != nil {
		return nil, err
	}
	return joinData(configMap.BinaryData, configMap.Data), nil
}

// contentsOf returns the input's sources that are in the store's namespace, or in none.
func (s *Store) contentsOf(input *manifests.Input) map[Source]Content {
	contents := map[Source]Content{}
	for _, object := range input.Objects {
		isSource := object.Kind == ConfigMap || object.Kind == Secret
		if isSource && cmp.Or(object.Namespace, s.Namespace) == s.Namespace {
			contents[Source{Kind: object.Kind, Name: object.Name}] = contentOf(object)
		}
	}
	return contents
}

func contentOf(object manifests.Object) Content {
	var data map[string][]byte
	var err error
	if object.Kind == Secret {
		var secret corev1.Secret
		err = json.Unmarshal(object.JSON, &secret)
		data = joinData(secret.Data, secret.StringData)
	} else {
		var configMap corev1.ConfigMap
		err = json.Unmarshal(object.JSON, &configMap)
		data = joinData(configMap.BinaryData, configMap.Data)
	}
	if err != nil { // its text may quote a value
		return Content{Err: fmt.Errorf("in %s has a value that is no string, or no base64 where that is due",
			object.Source)}
	}
	return Content{Data: data}
}

func joinData(binary map[string][]byte, texts map[string]string) map[string][]byte {
	data := map[string][]byte{}
	maps.Copy(data, binary)
	for key, text := range texts {
		data[key] = []byte(text)
	}
	return data
}
