package rawclient

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
)

// maxEditTries is how often Edit may lose a race with another writer.
const maxEditTries = 20

// Op is one operation of a JSON patch.
type Op struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

// Set is the operation that gives path a value, which must be plain data.
func Set[T any](path string, value T) Op { return Op{Op: "add", Path: path, Value: Encode(value)} }

// Remove is the operation that deletes path.
func Remove(path string) Op { return Op{Op: "remove", Path: path} }

// AnnotationPath is the JSON pointer to an annotation.
func AnnotationPath(key string) string {
	return "/metadata/annotations/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(key)
}

// Annotate is the operation that sets an annotation on an object which has the existing ones.
func Annotate(existing map[string]string, key, value string) Op {
	if existing == nil {
		return Set("/metadata/annotations", map[string]string{key: value})
	}
	return Set(AnnotationPath(key), value)
}

// Edit reads the object at path, asks change for a patch, and applies it only
// if nobody wrote meanwhile. Otherwise it starts again.
func Edit[T any](ctx context.Context, api API, path string, change func(current *T) ([]Op, error)) error {
	var err error
	for range maxEditTries {
		err = editOnce(ctx, api, path, change)
		if !HasCode(err, http.StatusConflict) {
			break
		}
	}
	return err
}

func editOnce[T any](ctx context.Context, api API, path string, change func(*T) ([]Op, error)) error {
	stored, err := api.do(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	var current T
	var read Object
	if err := errors.Join(json.Unmarshal(stored, &current), json.Unmarshal(stored, &read)); err != nil {
		return err
	}
	ops, err := change(&current)
	if err != nil || len(ops) == 0 {
		return err
	}

	// With the version that was read in the patch, a lost race gives a 409.
	version := read.Metadata.ResourceVersion
	ops = append(ops, Set("/metadata/resourceVersion", version))
	_, err = api.do(ctx, http.MethodPatch, path, Encode(ops))
	// It gives a 422 instead if the other writer removed a path that one of the operations needs.
	if HasCode(err, http.StatusUnprocessableEntity) && changedSince(ctx, api, path, version) {
		return &StatusError{Code: http.StatusConflict, Message: err.Error()}
	}
	return err
}

func changedSince(ctx context.Context, api API, path, version string) bool {
	now, err := Get[Object](ctx, api, path)
	return err == nil && now.Metadata.ResourceVersion != version
}
