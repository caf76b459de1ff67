package analyze

import (
	"bytes"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

// These read a webhook's own words, in any language and framework, so they give only hints.
var (
	recoveredPanic = regexp.MustCompile(`^panic: |\[recovered\]|runtime error: |` +
		`^internal error occurred during conversion`)
	nothingToRead = regexp.MustCompile(`(?i)no content to decode|unexpected end of JSON|NoneType|of (null|undefined)|` +
		`NullPointer|nil pointer|object is (nil|null|missing|empty)|empty (object|body)`)
	noName = regexp.MustCompile(`(?i)name (is |may not be |must not be |cannot be |can't be )` +
		`(empty|required|missing)|(empty|missing|no) (\w+ )?name\b|KeyError: 'name'`)
	unknownField = regexp.MustCompile(`(?i)(?:unknown|unrecognized|unexpected) (?:field|keyword argument) ` +
		`\\?["'` + "`" + `]([\w.]+)`)
	serverField = regexp.MustCompile(`(^|\.)(managedFields|creationTimestamp|uid|generation|resourceVersion|` +
		`deletionTimestamp|status|requestKind|requestResource|options|dryRun|oldObject)$`)
	versionTrouble = regexp.MustCompile(`(?i)no kind|not registered|unable to decode|cannot unmarshal|` +
		`(unsupported|unexpected|wrong) (api ?)?version`)
	mentionsDryRun = regexp.MustCompile(`(?i)dry.?run`)
)

// IsRecoveredPanic reports whether a response body dresses a panic as a refusal.
func IsRecoveredPanic(body []byte) bool {
	if !bytes.Contains(body, []byte("panic")) && !bytes.Contains(body, []byte("error")) {
		return false
	}

	reply := jsondoc.Parse(body)
	ofAdmission := jsondoc.Get[string](reply, "response", "status", "message")
	ofConversion := jsondoc.Get[string](reply, "response", "result", "message")
	return recoveredPanic.MatchString(ofAdmission + ofConversion)
}

// refusal is an admission call that the webhook denied or failed on.
type refusal struct {
	*call
	// isCrash says that the handler did not mean to refuse.
	isCrash bool
	// said is the answer and the process's output.
	said string
}

// explainAdmission looks for what it is about the request that the webhook
// refused or failed on.
func (c *call) explainAdmission() {
	c.compareWithRecent()

	handlerFailed := c.Response.Status >= http.StatusBadRequest && !c.has(findings.WrongPath404)
	isCrash := c.crashed() || handlerFailed
	if c.Verdict == Denied {
		isCrash = c.explainDenial()
	} else if !isCrash && !c.has(findings.UIDMismatch) { // error branches often forget the uid
		return
	}

	r := refusal{call: c, isCrash: isCrash, said: string(c.Response.Body) + strings.Join(c.Output, "\n")}
	r.checkNullObject()
	r.checkMissingName()
	r.checkUnknownField()
	r.checkOtherVersion()
}

func (r refusal) checkNullObject() {
	if r.Review.Operation != "DELETE" {
		return
	}
	if r.isCrash || nothingToRead.MatchString(r.Message) {
		r.add(findings.New(findings.Error, findings.NilObjectOnDelete,
			"on DELETE request.object is null, and the handler seems to read it").
			Try("read request.oldObject on DELETE, or take DELETE out of the rules"))
	}
}

func (r refusal) checkMissingName() {
	if r.Review.Operation != "CREATE" || r.Review.Name != "" {
		return
	}

	f := emptyName("the webhook failed on an object that has no name yet")
	switch {
	case noName.MatchString(r.said):
		r.add(f)
	case r.isCrash:
		f.Severity = findings.Advice
		r.add(f)
	}
}

func (r refusal) checkUnknownField() {
	parts := unknownField.FindStringSubmatch(r.said)
	if parts == nil {
		return
	}

	field := parts[1]
	f := findings.New(findings.Advice, findings.StrictDecodeUnknownField,
		"the handler refuses the field %q because it does not know it", field).
		Try("ignore unknown fields: the API server adds its own, and newer clusters add more")
	if serverField.MatchString(field) {
		f.Severity = findings.Error
		f.Cause = "the API server sets that field, not the user"
	}
	r.add(f)
}

func (r refusal) checkOtherVersion() {
	asked := r.Review.RequestKind
	sent := r.Review.ObjectKind
	if asked == nil || *asked == sent {
		return
	}

	f := findings.New(findings.Advice, findings.MatchPolicyWrongVersion,
		"the request was for %s %s, and matchPolicy: Equivalent sent it here as %s",
		asked.Version, asked.Kind, sent.Version).
		Try("if each version has its own webhook, set matchPolicy: Exact on them")
	if r.isCrash || versionTrouble.MatchString(r.said) {
		f.Severity = findings.Warning
	}
	r.add(f)
}

func emptyName(format string, args ...any) findings.Finding {
	return findings.New(findings.Warning, findings.EmptyNameOrNamespace, format, args...).
		Because("objects from controllers have only generateName while they are mutated").
		Try("fall back on metadata.generateName, and take the namespace from request.namespace")
}

// explainDenial reports whether the denial is really a crash.
func (c *call) explainDenial() bool {
	if recoveredPanic.MatchString(c.Message) {
		c.add(withTrace(c.Exchange, findings.New(findings.Error, findings.HandlerPanic,
			"the handler panicked and its framework recovered, so this is a denial that failurePolicy cannot ignore")))
		return true
	}
	if c.Message == "" {
		c.add(c.noReason())
	}
	if c.Review.DryRun && mentionsDryRun.MatchString(c.Message) {
		c.add(dryRunRejected("the webhook denies the request because it is a dry run"))
	}
	if c.onlyRemovesFinalizers() {
		c.add(findings.New(findings.Error, findings.FinalizerRemovalDenied,
			"the denied update only removes a finalizer, so the object stays Terminating").
			Try("allow updates to an object with a deletionTimestamp when its spec has not changed"))
	}
	return false
}

func (c *call) noReason() findings.Finding {
	f := findings.New(findings.Warning, findings.DeniedNoReason, "the request was denied without a message").
		Try(`set response.status.message`)
	response := jsondoc.Get[jsondoc.Object](jsondoc.Parse(c.Response.Body), "response")
	if _, ok := response["allowed"]; !ok && response != nil {
		f.Message = `the answer has no "allowed", which means denied`
		f.Fix = `set "allowed": true, or false with a status.message`
	}

	known := []string{"uid", "allowed", "status", "patch", "patchType", "auditAnnotations", "warnings"}
	unknown := slices.DeleteFunc(jsondoc.Keys(response), func(key string) bool { return slices.Contains(known, key) })
	if len(unknown) > 0 {
		f.Cause = "the API server ignores the response's " + words.List(unknown)
	}
	return f
}

func (c *call) onlyRemovesFinalizers() bool {
	if c.Review.Operation != "UPDATE" {
		return false
	}

	was := jsondoc.Parse(c.Review.OldObject)
	is := jsondoc.Parse(c.Review.Object)
	finalizers := func(object jsondoc.Value) int {
		return len(jsondoc.Get[jsondoc.List](object, "metadata", "finalizers"))
	}
	terminating := jsondoc.Get[string](was, "metadata", "deletionTimestamp") != ""
	if !terminating || finalizers(is) >= finalizers(was) {
		return false
	}
	return reflect.DeepEqual(withoutMetadata(is, "finalizers"), withoutMetadata(was, "finalizers"))
}

// withoutMetadata removes the named metadata, and what the server sets anew for each request.
func withoutMetadata(object jsondoc.Value, keys ...string) jsondoc.Value {
	for _, key := range append(keys, "managedFields", "resourceVersion", "generation", "uid", "creationTimestamp") {
		jsondoc.Delete(object, "metadata", key)
	}
	return object
}

func dryRunRejected(message string) findings.Finding {
	return findings.New(findings.Warning, findings.DryRunRejected, "%s", message).
		Try("give a dry run the same answer and only skip side effects; " +
			"kubectl diff and server-side dry runs depend on it")
}
