package undo

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
)

// A client-side apply removes only the fields that kubectl's last-applied annotation lists, and the
// API server refuses a url beside a service. So a redirect lists the field of its address there, and
// the next apply replaces it. The annotation may be near the limit of its size, so the record keeps
// only the text that was put in.

const (
	lastAppliedAnnotation = "kubectl.kubernetes.io/last-applied-configuration"
	crdAPIVersion         = "apiextensions.k8s.io/v1"
)

// PrepareForApply returns the operations that let a client-side apply replace the redirect, and records them.
func (r *Redirect) PrepareForApply(crd *CRD) []rawclient.Op {
	// An apply looks only at the key. The value makes the text one that no manifest has.
	key, value := "url", fmt.Sprintf("%q", names.RedirectAnnotation)
	if r.Ours.Service != nil {
		key, value = "service", `{"name":`+value+`}`
	}
	path := []string{"spec", "conversion", "webhook", "clientConfig", key}

	text, exists := crd.Metadata.Annotations[lastAppliedAnnotation]
	switch {
	case exists:
		text, r.LastApplied = withMember(text, path, value)
	case r.Original.Webhook == nil || r.isAddedTarget(clientConfigField+field("f:"+key+"\n")):
		text = fmt.Sprintf(`{"apiVersion":%q,"kind":"CustomResourceDefinition",%s}`, crdAPIVersion, member(path, value))
		r.LastApplied = text
	}
	if r.LastApplied == "" {
		return nil
	}
	return []rawclient.Op{rawclient.Set(rawclient.AnnotationPath(lastAppliedAnnotation), text)}
}

// lastAppliedWithout returns the annotation without the run's text, unless an apply has rewritten it.
func (r Redirect) lastAppliedWithout(crd *CRD) (text string, hasChanged bool) {
	before, after, found := strings.Cut(crd.Metadata.Annotations[lastAppliedAnnotation], r.LastApplied)
	return before + after, found && r.LastApplied != ""
}

func (r Redirect) restoreLastApplied(crd *CRD) []rawclient.Op {
	text, hasChanged := r.lastAppliedWithout(crd)
	path := rawclient.AnnotationPath(lastAppliedAnnotation)
	switch {
	case !hasChanged:
		return nil
	case text == "":
		return []rawclient.Op{rawclient.Remove(path)}
	}
	return []rawclient.Op{rawclient.Set(path, text)}
}

// member writes a value below a path of keys, without the outer braces.
func member(path []string, value string) string {
	for _, key := range slices.Backward(path[1:]) {
		value = fmt.Sprintf("{%q:%s}", key, value)
	}
	return fmt.Sprintf("%q:%s", path[0], value)
}

// withMember gives a JSON object a value at a path, and keeps all its other bytes. It adds nothing
// if the path exists, or leads through what is no object.
func withMember(object string, path []string, value string) (result, added string) {
	decoder := json.NewDecoder(strings.NewReader(object))
	if brace, _ := decoder.Token(); brace != json.Delim('{') || len(path) == 0 {
		return object, ""
	}
	start := decoder.InputOffset()
	added = member(path, value)
	if decoder.More() {
		added += ","
	}
	for decoder.More() {
		key, _ := decoder.Token() // Decode has the same error
		var inner json.RawMessage
		if decoder.Decode(&inner) != nil {
			return object, ""
		}
		if key == path[0] {
			end := int(decoder.InputOffset())
			result, added = withMember(string(inner), path[1:], value)
			return object[:end-len(inner)] + result + object[end:], added
		}
	}
	return object[:start] + added + object[start:], added
}
