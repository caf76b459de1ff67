package route

import (
	"strings"
	"testing"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/tunnel"
)

func TestTheDirectRouteBindsToLoopbackUnlessTold(t *testing.T) {
	// 192.0.2.1 is for documentation, and so is no address of this machine.
	tests := []struct{ advertise, listen, host, bound string }{
		{"", "", "127.0.0.1", "127.0.0.1:0"},
		{"host.docker.internal", "", "host.docker.internal", "127.0.0.1:0"},
		{"192.0.2.1:8443", "", "192.0.2.1", "127.0.0.1:8443"},
		{"127.0.0.2", "", "127.0.0.2", "127.0.0.2:0"},
		{"[::1]", "", "::1", "[::1]:0"},
		{"laptop:8443", "0.0.0.0", "laptop", "0.0.0.0:8443"},
		{"laptop:443", ":9000", "laptop", ":9000"},
	}
	for _, test := range tests {
		host, port := splitAdvertised(test.advertise)
		if bound := bindAddress(test.listen, host, port); host != test.host || bound != test.bound {
			t.Errorf("%+v: it advertises %s and binds to %s", test, host, bound)
		}
	}
}

func TestTheDirectRouteAdvertisesThePortThatItGot(t *testing.T) {
	direct, err := NewDirect(t.Context(), "laptop.test", "", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer direct.Close(false)
	port := strings.TrimPrefix(direct.listener.Addr().String(), "127.0.0.1:")
	if endpoint, host := direct.Endpoint(); endpoint.URL != "https://laptop.test:"+port || host != "laptop.test" {
		t.Errorf("got %+v, for %s", endpoint, host)
	}
	if advice := direct.Explain(""); !strings.Contains(advice, "--listen") {
		t.Errorf("got %q", advice)
	}
	if _, err := NewDirect(t.Context(), "", "127.0.0.1:"+port, nil); err == nil {
		t.Error("two routes have one port")
	}
}

func TestAnUnreachableRelayIsExplained(t *testing.T) {
	relay := NewRelay(RelayOptions{Client: &kube.Client{}, Generation: "abcdef", Pod: tunnel.PodOptions{Port: 8443}})
	const post = `Post "https://whdev-run-abcdef.whdev-run-abcdef.svc:443/.../probe/v-1?timeout=3s": `
	for failure, want := range map[string]string{
		"Address is not allowed":                                "no route to pod addresses",
		"Service Unavailable":                                   "NO_PROXY",
		"proxyconnect tcp: dial tcp 10.0.0.1:3128: i/o timeout": "NO_PROXY",
		"tls: failed to verify certificate: x509: unknown":      "NO_PROXY",
		`no endpoints available for service "relay"`:            "kube-proxy",
		"dial tcp 10.0.0.7:443: connect: connection refused":    "kube-proxy",
		"context deadline exceeded":                             "the pod's port 8443",
	} {
		if got := relay.Explain(post + failure); !strings.Contains(got, want) {
			t.Errorf("%s: got %q", failure, got)
		}
	}
}
