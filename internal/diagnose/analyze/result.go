package analyze

import (
	"crypto/sha256"
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/kubernetes/scheme"
	kubejson "sigs.k8s.io/json"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
)

// soundPatch is a patch whose values have fitted a kind's types before.
type soundPatch struct {
	kind  metav1.GroupVersionKind
	patch [sha256.Size]byte
}

const maxSoundPatches = 4096

// result is a patch that applied, with the objects on either side.
type result struct {
	*call
	operations    []operation
	before, after jsondoc.Value
}

// judgeResult looks at what a patch does to the object.
func (c *call) judgeResult(operations []operation) {
	if !c.decodes() {
		return
	}
	r := result{call: c, operations: operations}
	r.checkLabels()
	r.checkEmptyName()
	// Setting single labels and annotations, the commonest patch, can do no
	// other harm, and the objects need not be parsed for it.
	if !slices.ContainsFunc(operations, func(op operation) bool { return !setsOneKey.MatchString(op.Path) }) {
		return
	}
	r.before, r.after = jsondoc.Parse(c.Review.Object), jsondoc.Parse(c.Patched)
	r.checkIdentity()
	r.checkReplacedMaps()
	r.checkRemovedFields()
	r.checkDuplicates()
	r.checkPodUpdate()
}

var setsOneKey = regexp.MustCompile(`^/metadata/(labels|annotations)/`)

// decodes checks that a built-in object still fits its Go type, as the API
// server requires.
func (c *call) decodes() bool {
	key := soundPatch{c.Review.ObjectKind, sha256.Sum256(c.Patch)}
	c.mu.Lock()
	known := c.soundPatches[key]
	c.mu.Unlock()
	typed, err := scheme.Scheme.New(schema.GroupVersionKind(c.Review.ObjectKind))
	if known || err != nil {
		return true
	}
	if err := kubejson.UnmarshalCaseSensitivePreserveInts(c.Patched, typed); err != nil {
		c.reject(findings.New(findings.Error, findings.PatchInvalidResult, "the patched object is not a valid %s: %s", c.Review.ObjectKind.Kind, strings.TrimPrefix(err.Error(), "json: ")).
			Try("give the value the field's type; labels, annotations and env values are strings"))
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.soundPatches) >= maxSoundPatches {
		clear(c.soundPatches)
	}
	c.soundPatches[key] = true
	return true
}

// refuse records a patch whose result the API server's validation refuses.
func (r result) refuse(f findings.Finding) {
	r.Outcome = Fail
	r.add(f)
}

// stringsSet visits every string that the patch sets.
func (r result) stringsSet(visit func(jsondoc.Path, string)) {
	for _, op := range r.operations {
		if op.Op != "add" && op.Op != "replace" {
			continue
		}
		at := jsondoc.ParsePointer(op.Path)
		jsondoc.Walk(jsondoc.Parse(op.Value), func(inner jsondoc.Path, value jsondoc.Value) bool {
			if text, ok := value.(string); ok {
				visit(slices.Concat(at, inner), text)
			}
			return true
		})
	}
}

func (r result) checkLabels() {
	r.stringsSet(func(path jsondoc.Path, value string) {
		if len(path) != 3 || !path.Under("metadata", "labels") || r.Review.SubResource != "" {
			return
		}
		errs := metavalidation.ValidateLabels(map[string]string{path.Last(): value}, field.NewPath("metadata", "labels"))
		if len(errs) > 0 && jsondoc.Get[string](jsondoc.Parse(r.Patched), path...) == value {
			r.refuse(findings.New(findings.Error, findings.PatchInvalidResult, "the patch sets a label that the API server refuses: %s=%s", path.Last(), words.Cut(value, 80)).
				Try("keep to 63 letters, digits, -, _ and ., with a letter or digit at each end, or use an annotation"))
		}
	})
}

// emptySegment is a name with a part missing, such as "-config" or "default/".
var emptySegment = regexp.MustCompile(`^[-.][a-z0-9][-a-z0-9.]*$|^[a-z0-9][-a-z0-9.]*[-/]$`)

func (r result) checkEmptyName() {
	if r.Review.Name != "" || r.Review.Operation != "CREATE" {
		return
	}
	prefix := webhook.HeadOf(r.Review.Object).Metadata.GenerateName
	r.stringsSet(func(path jsondoc.Path, value string) {
		isName := strings.HasSuffix(strings.ToLower(path.Last()), "name")
		hole := emptySegment.MatchString(value) && (prefix == "" || !strings.HasSuffix(value, prefix)) || value == "" && isName
		if hole && (isName || path.Under("metadata") || path.Last() == "value") && path.Last() != "generateName" {
			r.add(emptyName("the patch sets %s to %q, which looks made from the object's name", path, value))
		}
	})
}

func (r result) checkIdentity() {
	paths := []jsondoc.Path{{"kind"}, {"apiVersion"}, {"metadata", "namespace"}}
	if r.Review.Operation == "UPDATE" {
		paths = append(paths, jsondoc.Path{"metadata", "name"})
	}
	for _, path := range paths {
		if was, is := jsondoc.Get[string](r.before, path...), jsondoc.Get[string](r.after, path...); was != is && was != "" && is != "" {
			r.refuse(findings.New(findings.Error, findings.PatchInvalidResult, "the patch changes %s from %q to %q, which the API server refuses", path, was, is).Try("leave %s as it is", path))
		}
	}
}

func (r result) checkReplacedMaps() {
	set := map[string][]string{} // the keys that earlier operations put in each map
	for _, op := range r.operations {
		path := jsondoc.ParsePointer(op.Path)
		if op.Op != "add" && op.Op != "replace" {
			continue
		}
		if parent := path.Parent(); isStringMap(parent.Last()) {
			set[parent.Pointer()] = append(set[parent.Pointer()], path.Last())
		}
		if !slices.Contains([]string{"labels", "annotations", "nodeSelector"}, path.Last()) {
			continue
		}
		kept := jsondoc.Get[jsondoc.Object](r.after, path...)
		lost := slices.DeleteFunc(append(jsondoc.Keys(jsondoc.Get[jsondoc.Object](r.before, path...)), set[op.Path]...), func(key string) bool {
			_, ok := kept[key]
			return ok
		})
		if len(lost) > 0 {
			r.add(findings.New(findings.Warning, findings.PatchReplacesMap, "%s %s replaces the whole map, and loses %s", op.Op, op.Path, words.List(lost)).
				Try("add the map only when it is absent, and otherwise one key at a time: %s/KEY", op.Path))
		}
		set[op.Path] = jsondoc.Keys(jsondoc.Get[jsondoc.Object](jsondoc.Parse(op.Value)))
	}
}

// recentField matches fields that older client libraries lack, which nobody
// removes on purpose.
var recentField = regexp.MustCompile(`/(initContainers/\d+/restartPolicy|restartPolicyRules|resizePolicy|schedulingGates|resourceClaims|claims|hostUsers|` +
	`appArmorProfile|seccompProfile|supplementalGroupsPolicy|grpc|sleep|stopSignal|matchLabelKeys|mismatchLabelKeys|minDomains|nodeTaintsPolicy|nodeAffinityPolicy|` +
	`recursiveReadOnly|clusterTrustBundle|podFailurePolicy|timeZone|trafficDistribution|managedFields)$`)

func (r result) checkRemovedFields() {
	severity, removed := findings.Advice, []string(nil)
	for _, op := range r.operations {
		path := jsondoc.ParsePointer(op.Path)
		freeKey := isStringMap(path.Parent().Last()) || path.Under("data") || path.Last() == "finalizers"
		if op.Op != "remove" || jsondoc.IsIndex(path.Last()) || freeKey {
			continue
		}
		was, _ := jsondoc.Lookup(r.before, path...)
		if _, back := jsondoc.Lookup(r.after, path...); back || jsondoc.IsZero(was) && was != false {
			continue
		}
		removed = append(removed, path.String())
		if recentField.MatchString(op.Path) {
			severity = findings.Warning
		}
	}
	if len(removed) > 0 {
		r.add(findings.New(severity, findings.DropsUnknownFields, "the patch removes %s from the object", words.List(removed)).
			Because("unless that is meant, the handler decodes into types that lack the field, and diffs the result against the request").
			Try("diff two encodings of the same type, or build the patch by hand; whdev check tells for sure"))
	}
}

// uniqueKey names the field that must differ among a list's items.
func uniqueKey(list string) string {
	return map[string]string{"containers": "name", "initContainers": "name", "volumes": "name", "volumeMounts": "mountPath"}[list]
}

func (r result) checkDuplicates() {
	builtIn := scheme.Scheme.Recognizes(schema.GroupVersionKind(r.Review.ObjectKind))
	jsondoc.Walk(r.after, func(path jsondoc.Path, value jsondoc.Value) bool {
		items, isList := value.(jsondoc.List)
		if key := uniqueKey(path.Last()); isList && key != "" {
			name, repeated := repeatedItem(items, key)
			if _, already := repeatedItem(jsondoc.Get[jsondoc.List](r.before, path...), key); repeated && !already {
				f := findings.New(findings.Error, findings.NotIdempotent, "the patch adds %q to %s, which already has it", name, path).
					Try("add it only when it is absent: a webhook also sees its own output, on updates, copies and reinvocation")
				if builtIn {
					r.refuse(f)
				} else {
					r.add(f)
				}
			}
		}
		return !path.Under("metadata")
	})
}

func repeatedItem(items jsondoc.List, key string) (string, bool) {
	seen := map[string]bool{}
	for _, item := range items {
		name := jsondoc.Get[string](item, key)
		if seen[name] && name != "" {
			return name, true
		}
		seen[name] = true
	}
	return "", false
}

func (r result) checkPodUpdate() {
	if r.Review.Operation != "UPDATE" || r.Review.Resource.Group != "" || r.Review.Resource.Resource != "pods" || r.Review.SubResource != "" {
		return
	}
	stored, patched := fixedPodSpec(r.Review.OldObject), fixedPodSpec(r.Patched)
	if !reflect.DeepEqual(stored, fixedPodSpec(r.Review.Object)) {
		return // the user's own request changes it
	}
	// Lost against the stored pod gives what the patch added or replaced.
	if changes := jsondoc.Lost(stored, patched, stored); len(changes) > 0 {
		r.refuse(findings.New(findings.Error, findings.ImmutableOnUpdate, "the patch changes spec.%s on a pod UPDATE, and a pod's spec is fixed once it is created", changes[0].Path).
			Try("mutate pods on CREATE only; as it is, labels and finalizers of older pods cannot be changed"))
	}
}

// fixedPodSpec is a pod's spec without the fields that an update may change.
func fixedPodSpec(pod json.RawMessage) jsondoc.Object {
	spec := jsondoc.Get[jsondoc.Object](jsondoc.Parse(pod), "spec")
	mutable := []string{"activeDeadlineSeconds", "tolerations", "terminationGracePeriodSeconds", "schedulingGates"}
	if spec["schedulingGates"] != nil {
		mutable = append(mutable, "nodeSelector", "affinity")
	}
	for _, key := range mutable {
		delete(spec, key)
	}
	for _, container := range slices.Concat(jsondoc.Get[jsondoc.List](spec, "containers"), jsondoc.Get[jsondoc.List](spec, "initContainers")) {
		jsondoc.Delete(container, "image")
	}
	return spec
}
