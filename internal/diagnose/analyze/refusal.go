package analyze

import (
	"bytes"
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/proxy"
)

var (
	recoveredPanic = regexp.MustCompile(`^panic: |\[recovered\]|runtime error: |^internal error occurred during conversion`)
	nothingToRead  = regexp.MustCompile(`(?i)no content to decode|unexpected end of JSON|NoneType|of (null|undefined)|NullPointer|nil pointer|object is (nil|null|missing|empty)|empty (object|body)`)
	noName         = regexp.MustCompile(`(?i)name (is |may not be |must not be |cannot be |can't be )(empty|required|missing)|(empty|missing|no) (\w+ )?name\b|KeyError: 'name'`)
	mentionsDryRun = regexp.MustCompile(`(?i)dry.?run`)
	unknownField   = regexp.MustCompile(`(?i)(?:unknown|unrecognized|unexpected) (?:field|keyword argument) \\?["'` + "`" + `]([\w.]+)`)
	serverField    = regexp.MustCompile(`(^|\.)(managedFields|creationTimestamp|uid|generation|resourceVersion|deletionTimestamp|status|requestKind|requestResource|options|dryRun|oldObject)$`)
	versionTrouble = regexp.MustCompile(`(?i)no kind|not registered|unable to decode|cannot unmarshal|(unsupported|unexpected|wrong) (api ?)?version`)
)

// IsRecoveredPanic reports whether a response body dresses a panic as a refusal.
func IsRecoveredPanic(body []byte) bool {
	if !bytes.Contains(body, []byte("panic")) && !bytes.Contains(body, []byte("error")) {
		return false
	}
	reply := jsondoc.Parse(body)
	return recoveredPanic.MatchString(jsondoc.Get[string](reply, "response", "status", "message") + jsondoc.Get[string](reply, "response", "result", "message"))
}

// explainAdmission looks for what it is about the request that the webhook
// refused or failed on.
func (c *call) explainAdmission() {
	c.compareWithRecent()
	crashed := findings.Has(c.Findings, findings.HandlerPanic) || findings.Has(c.Findings, findings.ProcessDied) || c.Response.Status >= 400 && !findings.Has(c.Findings, findings.WrongPath404)
	if c.Verdict == Denied {
		crashed = c.explainDenial()
	} else if !crashed && !findings.Has(c.Findings, findings.UIDMismatch) {
		return
	}
	said := string(c.Response.Body) + strings.Join(c.Output, "\n")
	review := c.Review
	if review.Operation == "DELETE" && (crashed || nothingToRead.MatchString(c.Message)) {
		c.add(findings.New(findings.Error, findings.NilObjectOnDelete, "on DELETE request.object is null, and the handler seems to read it").
			Try("read request.oldObject on DELETE, or take DELETE out of the rules"))
	}
	if review.Operation == "CREATE" && review.Name == "" && (crashed || noName.MatchString(said)) {
		f := emptyName("the webhook failed on an object that has no name yet")
		if !noName.MatchString(said) {
			f.Severity = findings.Advice
		}
		c.add(f)
	}
	if field := unknownField.FindStringSubmatch(said); field != nil {
		f := findings.New(findings.Advice, findings.StrictDecodeUnknownField, "the handler refuses the field %q because it does not know it", field[1]).
			Try("ignore unknown fields: the API server adds its own, and newer clusters add more")
		if serverField.MatchString(field[1]) {
			f.Severity, f.Cause = findings.Error, "the API server sets that field, not the user"
		}
		c.add(f)
	}
	if asked := review.RequestKind; asked != nil && *asked != review.ObjectKind {
		f := findings.New(findings.Advice, findings.MatchPolicyWrongVersion, "the request was for %s %s, and matchPolicy: Equivalent sent it here as %s", asked.Version, asked.Kind, review.ObjectKind.Version).
			Try("if each version has its own webhook, set matchPolicy: Exact on them")
		if crashed || versionTrouble.MatchString(said) {
			f.Severity = findings.Warning
		}
		c.add(f)
	}
}

func emptyName(format string, args ...any) findings.Finding {
	return findings.New(findings.Warning, findings.EmptyNameOrNamespace, format, args...).
		Because("objects from controllers have only generateName while they are mutated").
		Try("fall back on metadata.generateName, and take the namespace from request.namespace")
}

// explainDenial reports whether the denial is really a crash.
func (c *call) explainDenial() bool {
	if recoveredPanic.MatchString(c.Message) {
		c.add(withTrace(c.Exchange, findings.New(findings.Error, findings.HandlerPanic, "the handler panicked and its framework recovered, so this is a denial that failurePolicy cannot ignore")))
		return true
	}
	if c.Message == "" {
		c.add(c.noReason())
	}
	if c.Review.DryRun && mentionsDryRun.MatchString(c.Message) {
		c.add(dryRunRejected("the webhook denies the request because it is a dry run"))
	}
	if c.onlyRemovesFinalizers() {
		c.add(findings.New(findings.Error, findings.FinalizerRemovalDenied, "the denied update only removes a finalizer, so the object stays Terminating").
			Try("allow updates to an object with a deletionTimestamp when its spec has not changed"))
	}
	return false
}

func (c *call) noReason() findings.Finding {
	f := findings.New(findings.Warning, findings.DeniedNoReason, "the request was denied without a message").Try(`set response.status.message`)
	response := jsondoc.Get[jsondoc.Object](jsondoc.Parse(c.Response.Body), "response")
	unknown := slices.DeleteFunc(jsondoc.Keys(response), func(key string) bool {
		return slices.Contains([]string{"uid", "allowed", "status", "patch", "patchType", "auditAnnotations", "warnings"}, key)
	})
	if _, ok := response["allowed"]; !ok && response != nil {
		f.Message, f.Fix = `the answer has no "allowed", which means denied`, `set "allowed": true, or false with a status.message`
	}
	if len(unknown) > 0 {
		f.Cause = "the API server ignores the response's " + words.List(unknown)
	}
	return f
}

func (c *call) onlyRemovesFinalizers() bool {
	if c.Review.Operation != "UPDATE" {
		return false
	}
	is, was := jsondoc.Parse(c.Review.Object), jsondoc.Parse(c.Review.OldObject)
	finalizers := func(object jsondoc.Value) int {
		return len(jsondoc.Get[jsondoc.List](object, "metadata", "finalizers"))
	}
	if jsondoc.Get[string](was, "metadata", "deletionTimestamp") == "" || finalizers(is) >= finalizers(was) {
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
		Try("give a dry run the same answer and only skip side effects; kubectl diff and server-side dry runs depend on it")
}

// pastCall is enough of a call to compare a dry run with the real request.
type pastCall struct {
	webhook, operation, namespace, name string
	dryRun                              bool
	object                              json.RawMessage
}

const (
	maxRecent       = 32
	maxRecentObject = 64 << 10
)

// compareWithRecent finds a denied dry run and an allowed real request that
// are otherwise the same, in either order.
func (c *call) compareWithRecent() {
	r := c.Review
	telling := r.DryRun && c.Verdict == Denied || !r.DryRun && c.Outcome == Accept
	if !telling || len(r.Object) > maxRecentObject || c.Hook.Type == proxy.Conversion {
		return
	}
	this := pastCall{c.Hook.Name, r.Operation, r.Namespace, r.Name, r.DryRun, r.Object}
	c.mu.Lock()
	defer c.mu.Unlock()
	differs := slices.ContainsFunc(c.recent, func(past pastCall) bool {
		return past.dryRun != this.dryRun && past.name == this.name && past.namespace == this.namespace &&
			past.webhook == this.webhook && past.operation == this.operation &&
			reflect.DeepEqual(withoutMetadata(jsondoc.Parse(past.object)), withoutMetadata(jsondoc.Parse(this.object)))
	})
	c.recent = append(c.recent[max(len(c.recent)-maxRecent, 0):], this)
	if differs && !mentionsDryRun.MatchString(c.Message) {
		f := dryRunRejected("the same request was denied as a dry run and allowed for real")
		f.Severity = findings.Advice // the webhook's code or the cluster may have changed in between
		c.add(f)
	}
}
