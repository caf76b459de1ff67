package sandbox

import (
	"slices"
	"strings"
	"testing"
)

// entries reads words of the form KEY@REVISION.
func entries(text string) (all []entry) {
	for _, word := range strings.Fields(text) {
		key, revision, _ := strings.Cut(word, "@")
		all = append(all, entry{Key: []byte(firstKey + key), Revision: revision})
	}
	return all
}

func keysOf(all []entry) string {
	var keys []string
	for _, one := range all {
		keys = append(keys, strings.TrimPrefix(string(one.Key), firstKey))
	}
	slices.Sort(keys)
	return strings.Join(keys, " ")
}

func TestChangesSinceASnapshot(t *testing.T) {
	kept := map[string]entry{}
	for _, one := range entries("same@1 edited@2 gone@3 leases/renewed@4 leases/gone@5 clusterroles/whdev-run-a@6") {
		kept[string(one.Key)] = one
	}
	current := entries("same@1 edited@7 new@8 leases/renewed@9 leases/new@10 clusterroles/whdev-run-a@11")
	changed := changesSince(kept, current)
	got := keysOf(changed.added) + "; " + keysOf(changed.outdated)
	if got != "leases/new new; edited gone leases/gone" {
		t.Error(got)
	}
}
