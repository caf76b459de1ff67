package undo

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/whdev/whdev/internal/kube/rawclient"
)

func converting(service, path, bundle string) Conversion {
	clientConfig := ClientConfig{Service: &Service{Name: service, Path: &path}, CABundle: []byte(bundle)}
	return Conversion{Strategy: "Webhook", Webhook: &ConversionWebhook{ClientConfig: clientConfig}}
}

func TestReverseKeepsOtherWritersChanges(t *testing.T) {
	none := Conversion{Strategy: "None"}
	installed := converting("shop", "/convert", "theirs")
	tests := map[string]struct{ original, current, want Conversion }{
		"as the run left it":     {installed, converting("relay", "/run", "ours"), installed},
		"there was no webhook":   {none, converting("relay", "/run", "ours"), none},
		"the webhook is removed": {installed, none, none},
		"a new CA is injected": {
			installed,
			converting("relay", "/run", "new"),
			converting("shop", "/convert", "new"),
		},
		"a new name is patched": {
			installed,
			converting("new", "/run", "ours"),
			converting("new", "/convert", "theirs"),
		},
		"all is replaced": {installed, converting("new", "/new", "new"), converting("new", "/new", "new")},
	}
	for name, test := range tests {
		redirect := Redirect{Original: test.original, Ours: converting("relay", "/run", "ours").Webhook.ClientConfig}
		if got := redirect.reverse(test.current); !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s: got %s", name, rawclient.Encode(got))
		}
	}
}

func TestTheStorageVersionIsNeverWithdrawn(t *testing.T) {
	var crd CRD
	const versions = `{"spec":{"versions":[{"name":"v1","served":true,"storage":true},{"name":"v2","served":true},` +
		`{"name":"v3"},{"name":"v4","served":true}]}}`
	if err := json.Unmarshal([]byte(versions), &crd); err != nil {
		t.Fatal(err)
	}
	named := []string{"v1", "v2", "v3"}
	withdraw, _ := crd.Serve(named, false)
	if want := []rawclient.Op{rawclient.Set("/spec/versions/1/served", false)}; !reflect.DeepEqual(withdraw, want) {
		t.Errorf("got %s", rawclient.Encode(withdraw))
	}
	if _, changed := crd.Serve(named, true); !reflect.DeepEqual(changed, []string{"v3"}) {
		t.Errorf("serving changes %q", changed)
	}
}
