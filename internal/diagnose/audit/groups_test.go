package audit

import (
	"fmt"
	"testing"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/proxy"
)

func denial(namespace, name, message string) result {
	call := &records.Call{Summary: records.Summary{
		Hook: proxy.Hook{Name: "w"}, Kind: "Pod", Namespace: namespace, Name: name, Message: message,
	}}
	return result{outcome: Denied, call: call, text: describe(Denied, call)}
}

func TestMessagesThatDifferOnlyInNamesAreOneGroup(t *testing.T) {
	var all groups
	for i, pod := range [][2]string{
		{"default", "web"}, {"shop", "image"}, {"a", "a"}, {"web", "web-1"}, {"shop-2", "shop"}, {"pod", "default"},
	} {
		const form = `pod %s/%s: "%[2]s-config" has a default image`
		all.add(denial(pod[0], pod[1], fmt.Sprintf(form, pod[0], pod[1])), i+1)
	}
	all.add(denial("a", "b", `pod a/b: "b-config" has another image`), 7)
	all.add(denial("a", "b", `pod a/b: "b-config" has another image`), 7)

	sorted := all.sorted()
	got := fmt.Sprint(len(sorted), sorted[0].Count, sorted[1].Count, sorted[0].Examples, sorted[0].Message)
	const want = `2 6 1 [Pod a/a Pod default/web Pod pod/default]pod a/a: "a-config" has a default image`
	if got != want {
		t.Errorf("got %s", got)
	}
}

func TestGroupsAreBounded(t *testing.T) {
	var all groups
	const calls = 5 * maxGroups
	for i := range calls {
		all.add(denial("a", "b", fmt.Sprint("rule ", i)), i+1)
	}
	sorted := all.sorted()
	last := sorted[len(sorted)-1]
	if len(sorted) != maxGroups+1 || last.Count != calls-maxGroups || last.Webhook != "" {
		t.Errorf("got %d groups, the last %+v", len(sorted), last)
	}
}
