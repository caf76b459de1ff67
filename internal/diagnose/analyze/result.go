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
	changesMore := func(op operation) bool { return !setsOneKey.MatchString(op.Path) }
	if !slices.ContainsFunc(operations, changesMore) {
		return
	}
	r.before = jsondoc.Parse(c.Review.Object)
	r.after = jsondoc.Parse(c.Patched)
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
	key := soundPatch{kind: c.Review.ObjectKind, patch: sha256.Sum256(c.Patch)}
	c.mu.Lock()
	known := c.soundPatches[key]
	c.mu.Unlock()
	if known {
		return true
	}

	typed, err := scheme.Scheme.New(schema.GroupVersionKind(c.Review.ObjectKind))
	if err != nil {
		return true // it is not a built-in kind
	}
	if err := kubejson.UnmarshalCaseSensitivePreserveInts(c.Patched, typed); err != nil {
		c.reject(findings.New(findings.Error, findings.PatchInvalidResult,
			"the patched object is not a valid %s: %s",
			c.Review.ObjectKind.Kind, strings.TrimPrefix(err.Error(), "json: ")).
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
		if !op.sets() {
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
	if r.Review.SubResource != "" {
		return
	}
	r.stringsSet(func(path jsondoc.Path, value string) {
		if len(path) != 3 || !path.Under("metadata", "labels") {
			return
		}
		label := map[string]string{path.Last(): value}
		if len(metavalidation.ValidateLabels(label, field.NewPath("metadata", "labels"))) == 0 {
			return
		}
		if jsondoc.Get[string](jsondoc.Parse(r.Patched), path...) != value {
			return // a later operation has replaced it
		}
		r.refuse(findings.New(findings.Error, findings.PatchInvalidResult,
			"the patch sets a label that the API server refuses: %s=%s", path.Last(), words.Cut(value, 80)).
			Try("keep to 63 letters, digits, -, _ and ., with a letter or digit at each end, or use an annotation"))
	})
}

// emptySegment is a name with a part missing, such as "-config" or "default/".
var emptySegment = regexp.MustCompile(`^[-.][a-z0-9][-a-z0-9.]*$|^[a-z0-9][-a-z0-9.]*[-/]$`)

func (r result) checkEmptyName() {
	if r.Review.Name != "" || r.Review.Operation != "CREATE" {
		return
	}
	generateName := webhook.HeadOf(r.Review.Object).Metadata.GenerateName
	r.stringsSet(func(path jsondoc.Path, value string) {
		if looksMadeFromEmptyName(path, value, generateName) {
			r.add(emptyName("the patch sets %s to %q, which looks made from the object's name", path, value))
		}
	})
}

func looksMadeFromEmptyName(path jsondoc.Path, value, generateName string) bool {
	isName := strings.HasSuffix(strings.ToLower(path.Last()), "name")
	mayHoldName := isName || path.Under("metadata") || path.Last() == "value"
	if !mayHoldName || path.Last() == "generateName" {
		return false
	}
	if value == "" {
		return isName
	}
	usesGenerateName := generateName != "" && strings.HasSuffix(value, generateName)
	return emptySegment.MatchString(value) && !usesGenerateName
}

func (r result) checkIdentity() {
	paths := []jsondoc.Path{{"kind"}, {"apiVersion"}, {"metadata", "namespace"}}
	if r.Review.Operation == "UPDATE" {
		paths = append(paths, jsondoc.Path{"metadata", "name"})
	}
	for _, path := range paths {
		was := jsondoc.Get[string](r.before, path...)
		is := jsondoc.Get[string](r.after, path...)
		if was != is && was != "" && is != "" {
			r.refuse(findings.New(findings.Error, findings.PatchInvalidResult,
				"the patch changes %s from %q to %q, which the API server refuses", path, was, is).
				Try("leave %s as it is", path))
		}
	}
}

func (r result) checkReplacedMaps() {
	added := map[string][]string{} // the keys that earlier operations put in each map, by its pointer
	for _, op := range r.operations {
		if !op.sets() {
			continue
		}
		path := jsondoc.ParsePointer(op.Path)
		if parent := path.Parent(); isStringMap(parent.Last()) {
			added[parent.Pointer()] = append(added[parent.Pointer()], path.Last())
		}
		if !slices.Contains([]string{"labels", "annotations", "nodeSelector"}, path.Last()) {
			continue
		}

		had := append(jsondoc.Keys(jsondoc.Get[jsondoc.Object](r.before, path...)), added[op.Path]...)
		final := jsondoc.Get[jsondoc.Object](r.after, path...)
		lost := slices.DeleteFunc(had, func(key string) bool {
			_, kept := final[key]
			return kept
		})
		if len(lost) > 0 {
			r.add(findings.New(findings.Warning, findings.PatchReplacesMap,
				"%s %s replaces the whole map, and loses %s", op.Op, op.Path, words.List(lost)).
				Try("add the map only when it is absent, and otherwise one key at a time: %s/KEY", op.Path))
		}
		added[op.Path] = jsondoc.Keys(jsondoc.Get[jsondoc.Object](jsondoc.Parse(op.Value)))
	}
}

// recentField matches fields that older client libraries lack, which nobody
// removes on purpose.
var recentField = regexp.MustCompile(`/(initContainers/\d+/restartPolicy|restartPolicyRules|resizePolicy|` +
	`schedulingGates|resourceClaims|claims|hostUsers|appArmorProfile|seccompProfile|supplementalGroupsPolicy|` +
	`grpc|sleep|stopSignal|matchLabelKeys|mismatchLabelKeys|minDomains|nodeTaintsPolicy|nodeAffinityPolicy|` +
	`recursiveReadOnly|clusterTrustBundle|podFailurePolicy|timeZone|trafficDistribution|managedFields)$`)

func (r result) checkRemovedFields() {
	severity := findings.Advice
	var removed []string
	for _, op := range r.operations {
		path := jsondoc.ParsePointer(op.Path)
		if op.Op != "remove" || !r.losesField(path) {
			continue
		}
		removed = append(removed, path.String())
		if recentField.MatchString(op.Path) {
			severity = findings.Warning
		}
	}

	if len(removed) > 0 {
		r.add(findings.New(severity, findings.DropsUnknownFields,
			"the patch removes %s from the object", words.List(removed)).
			Because("unless that is meant, the handler decodes into types that lack the field, " +
				"and diffs the result against the request").
			Try("diff two encodings of the same type, or build the patch by hand; whdev check tells for sure"))
	}
}

// losesField reports whether path is a struct's field that had a value, and is gone.
func (r result) losesField(path jsondoc.Path) bool {
	isMapKey := isStringMap(path.Parent().Last()) || path.Under("data")
	if isMapKey || jsondoc.IsIndex(path.Last()) || path.Last() == "finalizers" {
		return false
	}

	was, _ := jsondoc.Lookup(r.before, path...)
	_, remains := jsondoc.Lookup(r.after, path...)
	// An explicit false comes from a pointer, and means something.
	hadValue := !jsondoc.IsZero(was) || was == false
	return hadValue && !remains
}

// uniqueKey names the field that must differ among a list's items.
func uniqueKey(list string) string {
	switch list {
	case "containers", "initContainers", "volumes":
		return "name"
	case "volumeMounts":
		return "mountPath"
	}
	return ""
}

func (r result) checkDuplicates() {
	jsondoc.Walk(r.after, func(path jsondoc.Path, value jsondoc.Value) bool {
		if items, isList := value.(jsondoc.List); isList {
			r.checkDuplicatesIn(path, items)
		}
		return !path.Under("metadata")
	})
}

func (r result) checkDuplicatesIn(path jsondoc.Path, items jsondoc.List) {
	key := uniqueKey(path.Last())
	if key == "" {
		return
	}
	name, repeated := repeatedItem(items, key)
	_, repeatedBefore := repeatedItem(jsondoc.Get[jsondoc.List](r.before, path...), key)
	if !repeated || repeatedBefore {
		return
	}

	f := findings.New(findings.Error, findings.NotIdempotent,
		"the patch adds %q to %s, which already has it", name, path).
		Try("add it only when it is absent: a webhook also sees its own output, on updates, copies and reinvocation")
	builtIn := scheme.Scheme.Recognizes(schema.GroupVersionKind(r.Review.ObjectKind))
	if builtIn {
		r.refuse(f)
	} else {
		r.add(f)
	}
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
	isPod := r.Review.Resource.Group == "" && r.Review.Resource.Resource == "pods" && r.Review.SubResource == ""
	if !isPod || r.Review.Operation != "UPDATE" {
		return
	}
	stored := fixedPodSpec(r.Review.OldObject)
	if !reflect.DeepEqual(stored, fixedPodSpec(r.Review.Object)) {
		return // the user's own request changes it
	}

	// Lost against the stored pod gives what the patch added or replaced.
	if changes := jsondoc.Lost(stored, fixedPodSpec(r.Patched), stored); len(changes) > 0 {
		r.refuse(findings.New(findings.Error, findings.ImmutableOnUpdate,
			"the patch changes spec.%s on a pod UPDATE, and a pod's spec is fixed once it is created", changes[0].Path).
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

	for _, list := range []string{"containers", "initContainers"} {
		for _, container := range jsondoc.Get[jsondoc.List](spec, list) {
			jsondoc.Delete(container, "image")
		}
	}
	return spec
}
