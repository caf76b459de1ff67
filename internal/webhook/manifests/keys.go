package manifests

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	kubejson "sigs.k8s.io/json"

	"github.com/whdev/whdev/internal/base/words"
)

// This file words a decoder's errors for someone who writes YAML.

func plainTypeError(err error) error {
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err
	}

	want := map[reflect.Kind]string{
		reflect.Slice:  "a list",
		reflect.Struct: "a mapping",
		reflect.Map:    "a mapping",
		reflect.String: "a string (quote it)",
	}[wrong.Type.Kind()]
	return fmt.Errorf("%s must be %s, not this %s", wrong.Field, cmp.Or(want, "a number"), wrong.Value)
}

// UnknownKey words a strict decoder's complaint, with the key that was meant.
func UnknownKey(problem error, known []string) string {
	// Only its text tells an unknown key from a duplicate one.
	field, ok := errors.AsType[kubejson.FieldError](problem)
	if !ok || !strings.HasPrefix(problem.Error(), "unknown") {
		return problem.Error()
	}

	path := field.FieldPath()
	key := path[strings.LastIndex(path, ".")+1:]
	return "unknown key " + path + words.DidYouMean(key, known)
}

// KeysOf lists the JSON keys of a type and of the types within it.
func KeysOf(t reflect.Type) (keys []string) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return nil
	}

	for field := range t.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if key != "-" && field.IsExported() {
			keys = append(keys, key)
			keys = append(keys, KeysOf(field.Type)...)
		}
	}
	return keys
}
