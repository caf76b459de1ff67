// Package cases has the files of "whdev test". A case is an ordinary manifest, and each of its documents
// is a Step. Find lists the files, Read reads one, and an Exporter makes them from recorded calls.
package cases

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// These annotations say what a step does. The API server does not get them.
const (
	annotationPrefix      = "whdev.dev/"
	operationAnnotation   = annotationPrefix + "operation"
	subresourceAnnotation = annotationPrefix + "subresource"
	userAnnotation        = annotationPrefix + "user"
	groupsAnnotation      = annotationPrefix + "groups"
	readAsAnnotation      = annotationPrefix + "read-as"
	setupAnnotation       = annotationPrefix + "setup"
)

// maxSteps is far more than anyone would review.
const maxSteps = 1000

// Step is one document of a case.
type Step struct {
	// Object is the document without whdev's annotations.
	Object jsondoc.Object
	Kind   schema.GroupVersionKind
	// Name is empty for an object with a GenerateName.
	Name, GenerateName, Namespace string

	Delete      bool
	Subresource string
	// User is empty for the default one.
	User   string
	Groups []string
	// ReadAs are the versions in which the object is read back.
	ReadAs []string
	// Setup stores the object without calling an admission webhook.
	Setup bool
}

// String names the step's object as its document does.
func (s Step) String() string {
	kind := s.Kind.Kind
	if s.Subresource != "" {
		kind += "/" + s.Subresource
	}
	name := s.Name
	if name == "" {
		name = s.GenerateName + "*"
	}
	return kind + " " + webhook.QualifiedName(s.Namespace, name)
}

// Read returns the steps of the case in a file.
func Read(file string) ([]Step, error) {
	objects, err := manifests.NewReader(nil).Documents(file)
	switch {
	case err != nil:
		return nil, err
	case len(objects) == 0:
		return nil, errors.New("it holds no object")
	case len(objects) > maxSteps:
		return nil, fmt.Errorf("it holds more than %d objects; split it into several cases", maxSteps)
	}

	steps := make([]Step, len(objects))
	for i, object := range objects {
		steps[i], err = stepOf(object)
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", i+1, err)
		}
	}
	if !slices.ContainsFunc(steps, Step.IsChecked) {
		return nil, errors.New("each of its documents is " + setupAnnotation + ", so it checks nothing")
	}
	return steps, nil
}

// IsChecked reports whether the step has an entry in the expected file.
func (s Step) IsChecked() bool { return !s.Setup || len(s.ReadAs) > 0 }

func stepOf(object manifests.Object) (Step, error) {
	switch {
	case object.APIVersion == "" || object.Kind == "":
		return Step{}, errors.New("it has no apiVersion or no kind; a case is a manifest, as for kubectl apply")
	case strings.HasSuffix(object.Kind, "Review") && object.Name == "":
		return Step{}, fmt.Errorf("a case holds objects, and no %s; send that with whdev replay", object.Kind)
	}
	doc := jsondoc.Get[jsondoc.Object](jsondoc.Parse(object.WithTypeMeta()))
	step := Step{
		Object:       doc,
		Kind:         object.GroupVersionKind(),
		Name:         object.Name,
		GenerateName: jsondoc.Get[string](doc, "metadata", "generateName"),
		Namespace:    object.Namespace,
	}
	if err := step.takeAnnotations(); err != nil {
		return Step{}, err
	}
	return step, step.check()
}

// takeAnnotations leaves the object as it would be without them, since a webhook may fail on a missing map.
func (s *Step) takeAnnotations() error {
	setters := s.setters()
	annotations := jsondoc.Get[jsondoc.Object](s.Object, "metadata", "annotations")
	for _, key := range jsondoc.Keys(annotations) {
		if !strings.HasPrefix(key, annotationPrefix) {
			continue
		}
		set, isKnown := setters[key]
		if !isKnown {
			known := slices.Sorted(maps.Keys(setters))
			return fmt.Errorf("the annotation %s is none of %s", key, words.List(known))
		}
		text, err := textOf(annotations[key])
		if err == nil {
			err = set(text)
		}
		if err != nil {
			return fmt.Errorf("the annotation %s: %w", key, err)
		}
		delete(annotations, key)
		if len(annotations) == 0 {
			jsondoc.Delete(s.Object, "metadata", "annotations")
		}
	}
	return nil
}

func textOf(value jsondoc.Value) (string, error) {
	switch value.(type) {
	case jsondoc.Object, jsondoc.List, nil:
		return "", errors.New("write a text, with commas between several values")
	}
	text := strings.TrimSpace(fmt.Sprint(value))
	if text == "" || strings.ContainsFunc(text, unicode.IsControl) {
		return "", errors.New("write one line of text")
	}
	return text, nil
}

func (s *Step) setters() map[string]func(string) error {
	text := func(into *string) func(string) error {
		return func(value string) error {
			*into = value
			return nil
		}
	}
	list := func(into *[]string) func(string) error {
		return func(value string) error {
			*into = splitList(value)
			return nil
		}
	}
	return map[string]func(string) error{
		operationAnnotation:   s.setOperation,
		setupAnnotation:       s.setSetup,
		subresourceAnnotation: text(&s.Subresource),
		userAnnotation:        text(&s.User),
		groupsAnnotation:      list(&s.Groups),
		readAsAnnotation:      list(&s.ReadAs),
	}
}

func splitList(text string) (items []string) {
	for item := range strings.SplitSeq(text, ",") {
		if trimmed := strings.TrimSpace(item); trimmed != "" {
			items = append(items, trimmed)
		}
	}
	return items
}

func (s *Step) setOperation(value string) error {
	s.Delete = strings.EqualFold(value, string(admissionv1.Delete))
	if !s.Delete {
		return errors.New("it can only be DELETE; without it a document creates its object, or updates it")
	}
	return nil
}

func (s *Step) setSetup(value string) error {
	if value != "true" && value != "false" {
		return errors.New(`write "true" or "false"`)
	}
	s.Setup = value == "true"
	return nil
}

func (s *Step) check() error {
	needsName := s.Delete || s.Subresource != ""
	hasIdentity := s.User != "" || len(s.Groups) > 0
	switch {
	case s.Name == "" && s.GenerateName == "":
		return fmt.Errorf("the %s has no metadata.name", s.Kind.Kind)
	case s.Name == "" && needsName:
		return errors.New("a DELETE or a subresource needs metadata.name, and not generateName")
	case s.Delete && s.Subresource != "":
		return errors.New("a subresource cannot be deleted")
	case s.Delete && len(s.ReadAs) > 0:
		return errors.New("a deleted object cannot be read back")
	case s.Setup && hasIdentity:
		return errors.New("no webhook sees the user of a setup step; leave out its user and groups")
	case s.User == names.SetupUser:
		return fmt.Errorf("the user %s is whdev's own; write %s in place of it", s.User, setupAnnotation)
	}
	return nil
}
