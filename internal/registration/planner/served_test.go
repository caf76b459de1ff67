package planner

import (
	"fmt"
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/workload"
)

func TestAWorkloadStandsForWhatItServes(t *testing.T) {
	configurations := installed(t)
	configurations[0].Webhooks[1].ClientConfig.Service.Name = "elsewhere"
	at := func(service string) workload.Backend {
		return workload.Backend{Namespace: "a", Service: service, Port: 443}
	}
	manager := served{ports: map[workload.Backend]int32{at("shop"): 9443, at("policy"): 9443}, crds: []string{"a", "b"}}
	request := Request{served: map[string]served{"deploy/m": manager}}
	request.Intercept = []string{"deploy/m"}

	intercepted, _, err := request.findTaken(configurations)
	got := outline(registration.Desired{Intercepts: intercepted})
	if got != "intercept shop: pods; intercept policy: secrets" || err != nil {
		t.Fatalf("got %s, %v", got, err)
	}
	if intercepted[1].Only != nil {
		t.Error("a configuration that it serves whole must take later webhooks too")
	}

	if err := request.checkOneServer(intercepted); err != nil {
		t.Errorf("two Services for one port: %v", err)
	}
	manager.ports[at("policy")] = 8443
	if err := request.checkOneServer(intercepted); !strings.Contains(fmt.Sprint(err), "several servers") {
		t.Errorf("two ports: got %v", err)
	}

	for only, want := range map[string]string{"": "[a b]", "crd/b": "[b]", "a": "[a]", "shop": "[]"} {
		request.Only = strings.Fields(only)
		if got := fmt.Sprint(request.interceptedCRDs()); got != want {
			t.Errorf("--only %s: got %s", only, got)
		}
	}
}
