package forward

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func TestWhichPortOfAServiceIsForwarded(t *testing.T) {
	service := &corev1.Service{Spec: corev1.ServiceSpec{
		Selector: map[string]string{"app": "a"},
		Ports: []corev1.ServicePort{
			{Name: "dns", Port: 53, Protocol: corev1.ProtocolUDP},
			{Name: "http", Port: 80, Protocol: corev1.ProtocolTCP},
		},
	}}
	expect := func(wanted, want string) {
		t.Helper()
		f := &Forwarder{target: Target{Port: intstr.Parse(wanted)}}
		port, err := f.portOf(service)
		if got := fmt.Sprint(port.Port, " ", err); !strings.HasSuffix(got, want) {
			t.Errorf("%s: got %s", wanted, got)
		}
	}
	expect("80", "80 <nil>")
	expect("http", "80 <nil>")
	expect("53", "no such TCP port; it has 53/UDP and 80/TCP")
	service.Spec.Selector = nil
	expect("80", "has no selector, and a port-forward reaches only pods")
}

func TestAPrivilegedPortGetsAFreeOneAndATakenOneIsRefused(t *testing.T) {
	first := &Forwarder{}
	first.Port = 80
	listener, err := first.listen()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	if got := listener.Addr().String(); first.LocalPort == 80 || got != fmt.Sprint("127.0.0.1:", first.LocalPort) {
		t.Errorf("it listens on %s, and says %d", got, first.LocalPort)
	}

	second := &Forwarder{}
	second.Port = first.LocalPort
	if _, err := second.listen(); !strings.Contains(fmt.Sprint(err), "choose a local port") {
		t.Errorf("got %v", err)
	}
}
