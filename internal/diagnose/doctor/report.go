package doctor

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/diagnose/findings"
)

// gather reports once what several webhooks of one owner share, with a patch
// that mends them all.
func (s *snapshot) gather(webhooks []*examinedWebhook) (all []findings.Finding) {
	type key struct {
		owner string
		observation
	}
	var order []key
	sharers := map[key][]*examinedWebhook{}
	for _, w := range webhooks {
		for _, o := range w.observations {
			k := key{owner: w.owner, observation: o}
			if o.Subject != "" { // it is about something that owners share
				k.owner = ""
			}
			if sharers[k] == nil {
				order = append(order, k)
			}
			if !slices.Contains(sharers[k], w) { // two of its rules may have the same mistake
				sharers[k] = append(sharers[k], w)
			}
		}
	}

	for _, k := range order {
		all = append(all, s.findingFor(k.observation, sharers[k]))
	}
	return all
}

func (s *snapshot) findingFor(o observation, sharers []*examinedWebhook) findings.Finding {
	f := o.Finding
	owner := sharers[0].owner
	if f.Subject == "" {
		f.Subject = sharers[0].subject()
		if len(sharers) > 1 {
			f.Subject = fmt.Sprintf("%s (%s)", owner, words.Count(len(sharers), "webhook"))
		}
	}
	if o.patch != (clientConfigPatch{}) {
		f.Fix = s.source.withPatchCommand(f.Fix, owner, o.patch.encode(sharers))
	}
	return f
}

// clientConfigPatch sets the fields of clientConfig.service that are not zero in it.
type clientConfigPatch struct {
	name, namespace, path string
	port                  int
	// replacesURL says that there is no Service reference yet, but a url.
	replacesURL bool
}

// fields has the values to set, by their paths in the clientConfig. A nil value is one to remove.
func (p clientConfigPatch) fields() jsondoc.Object {
	service := jsondoc.Object{"name": p.name, "namespace": p.namespace, "path": p.path, "port": p.port}
	maps.DeleteFunc(service, func(_ string, value jsondoc.Value) bool { return value == "" || value == 0 })
	if p.replacesURL {
		return jsondoc.Object{"url": nil, "service": service}
	}

	fields := jsondoc.Object{}
	for key, value := range service {
		fields["service/"+key] = value
	}
	return fields
}

// encode writes a JSON patch. It first tests what it is about to change, so that it fails on any other webhook.
func (p clientConfigPatch) encode(webhooks []*examinedWebhook) []byte {
	var patch jsondoc.List
	test := func(pointer, value string) {
		patch = append(patch, jsondoc.Object{"op": "test", "path": pointer, "value": value})
	}

	fields := p.fields()
	for _, w := range webhooks {
		if w.admission != nil {
			test(path.Dir(w.pointer)+"/name", w.admission.Name)
		}
		if w.clientConfig.Service != nil {
			test(w.pointer+"/service/name", w.clientConfig.Service.Name)
		}
		for _, field := range jsondoc.Keys(fields) {
			pointer := w.pointer + "/" + field
			if fields[field] == nil {
				patch = append(patch, jsondoc.Object{"op": "remove", "path": pointer})
			} else {
				patch = append(patch, jsondoc.Object{"op": "add", "path": pointer, "value": fields[field]})
			}
		}
	}
	return jsondoc.Encode(patch)
}

// patchArguments are kubectl's, with the patch in single quotes for the sake of its reader.
func patchArguments(owner string, patch []byte) string {
	quoted := "'" + strings.ReplaceAll(string(patch), "'", `'\''`) + "'"
	return shellquote.Join("patch", owner) + " --type=json -p " + quoted
}
