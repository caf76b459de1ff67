package doctor

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
)

// These tests are about how a cluster's answers are judged. Those in e2e/apiserver get them from a real one.

func observed(all []observation) string {
	var plain []findings.Finding
	for _, o := range all {
		plain = append(plain, o.Finding)
	}
	return summary(plain)
}

func TestJudgeDryRun(t *testing.T) {
	timedOut := errors.New(`failed calling webhook "a.b.c": context deadline exceeded`)
	denied := errors.New(`admission webhook "a.b.c" denied the request: no`)
	deniedByOther := errors.New(`admission webhook "x.y.z" denied the request: no`)
	forbidden := apierrors.NewForbidden(corev1.Resource("pods"), "a", errors.New("no permission"))
	for _, test := range []struct {
		err                 error
		ignore, looksClosed bool
		want                string
	}{
		{},
		{err: denied},
		{err: timedOut, want: "error unreachable-timeout"},
		{err: deniedByOther, want: "advice not-checked"},
		{err: forbidden, want: "advice not-checked"},
		{ignore: true, want: "advice not-checked"},
		{looksClosed: true},
		{looksClosed: true, err: denied},
		{looksClosed: true, err: timedOut, want: "error wrong-port"},
		{looksClosed: true, err: deniedByOther, want: "error wrong-port"},
		{looksClosed: true, ignore: true, want: "error wrong-port"},
	} {
		w := &examinedWebhook{admission: &webhook.Webhook{Name: "a.b.c"}}
		if test.ignore {
			w.admission.FailurePolicy = new(admissionv1.Ignore)
		}
		if test.looksClosed {
			w.observe(observation{
				Finding: findings.New(findings.Error, findings.WrongPort, "closed"), portLooksClosed: true,
			})
		}

		w.judgeDryRun(test.err)
		if got := observed(w.observations); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestJudgeHandshakes(t *testing.T) {
	good := handshake{certificates: []*x509.Certificate{{}}}
	refused := handshake{err: errors.New("connect: connection refused")}
	plain := handshake{err: tls.RecordHeaderError{}}
	forbidden := handshake{err: errors.New("forbidden")}
	for i, test := range []struct {
		pods []handshake
		want string
	}{
		{[]handshake{good, good}, ""},
		{[]handshake{forbidden, good}, ""},
		{[]handshake{refused, good}, "error service-selects-wrong-pods"},
		{[]handshake{good, plain}, "error service-selects-wrong-pods"},
		{[]handshake{refused, refused}, "error wrong-port"},
		{[]handshake{plain}, "error http-to-https"},
		{[]handshake{forbidden}, "advice not-checked"},
	} {
		var results []*podHandshake
		for _, result := range test.pods {
			results = append(results, &podHandshake{pod: &corev1.Pod{}, handshake: result})
		}

		s := &server{service: &corev1.Service{}}
		s.judgeHandshakes(results)
		if got := observed(s.observations); got != test.want {
			t.Errorf("case %d: got %q", i, got)
		}
	}
}

func TestADeadlockExplainsMissingPods(t *testing.T) {
	input := read(t,
		edited("apiGroups: [example.com], apiVersions: [v1], resources: [things]",
			`apiGroups: [""], apiVersions: [v1], resources: [pods]`))
	cluster := &clusterSnapshot{snapshot: newManifestSnapshot(input).snapshot}
	for kind, want := range map[string]string{
		"Deployment": "error self-deadlock",
		"Pod":        "error backend-not-ready, warning self-deadlock",
	} {
		var workload Workload
		workload.Kind = kind
		w := cluster.webhooks()[0]
		w.note(findings.New(findings.Error, findings.BackendNotReady, "no endpoints"))

		cluster.checkDeadlock(t.Context(), w, &server{workloads: []Workload{workload}})
		if got := observed(w.observations); got != want || *w.rootCause != w.observations[0] {
			t.Errorf("%s: got %q", kind, got)
		}
	}
}
