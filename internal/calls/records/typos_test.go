package records

import (
	"fmt"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/proxy"
)

func TestAMisspeltWebhookIsRefused(t *testing.T) {
	hooks := []proxy.Hook{{Name: "pods.shop.test", Configuration: "shop"}}
	run := Run{ID: "k3x9qa", Registered: &Registered{Webhooks: hooks}}
	for name, want := range map[string]string{
		"":               "<nil>",
		"pods":           "<nil>",
		"shop":           "<nil>",
		"of-another-run": "<nil>",
		"pods.shop.tst":  "did you mean pods.shop.test?",
	} {
		_, err := Filter{Webhook: name}.CheckAgainst(state.Dir(t.TempDir()), run)
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %s", name, err, want)
		}
	}
}

func TestAKindIsPickedByItsPlural(t *testing.T) {
	for plural, kind := range map[string]string{"ingresses": "Ingress", "networkpolicies": "NetworkPolicy"} {
		if !(Filter{Kind: plural}).Picks(&Summary{Kind: kind}) {
			t.Errorf("%s does not pick %s", plural, kind)
		}
	}
}
