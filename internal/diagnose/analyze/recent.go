package analyze

import (
	"encoding/json"
	"reflect"
	"slices"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

const (
	maxRecent       = 32
	maxRecentObject = 64 << 10
)

// pastCall is enough of a call to compare a dry run with the real request.
type pastCall struct {
	target requestTarget
	dryRun bool
	object json.RawMessage
}

type requestTarget struct{ webhook, operation, namespace, name string }

// differsOnlyInDryRun reports whether one is the other's dry run.
func (p pastCall) differsOnlyInDryRun(other pastCall) bool {
	if p.dryRun == other.dryRun || p.target != other.target {
		return false
	}
	return reflect.DeepEqual(withoutMetadata(jsondoc.Parse(p.object)), withoutMetadata(jsondoc.Parse(other.object)))
}

// compareWithRecent finds a denied dry run and an allowed real request that
// are otherwise the same, in either order.
func (c *call) compareWithRecent() {
	r := c.Review
	deniedDryRun := r.DryRun && c.Verdict == Denied
	acceptedForReal := !r.DryRun && c.Outcome == Accept
	worthComparing := deniedDryRun || acceptedForReal
	if !worthComparing || len(r.Object) > maxRecentObject {
		return
	}

	target := requestTarget{webhook: c.Hook.Name, operation: r.Operation, namespace: r.Namespace, name: r.Name}
	this := pastCall{target: target, dryRun: r.DryRun, object: r.Object}
	c.mu.Lock()
	defer c.mu.Unlock()
	contradicted := slices.ContainsFunc(c.recent, this.differsOnlyInDryRun)
	c.recent = append(c.recent[max(len(c.recent)-maxRecent, 0):], this)

	if contradicted && !mentionsDryRun.MatchString(c.Message) {
		f := dryRunRejected("the same request was denied as a dry run and allowed for real")
		f.Severity = findings.Advice // the webhook's code or the cluster may have changed in between
		c.add(f)
	}
}
