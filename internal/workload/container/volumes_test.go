package container

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/workload"
)

func TestTheFilesOfAVolume(t *testing.T) {
	for _, test := range []struct{ mount, volume, files, leftOut string }{
		{"", "configMap: {name: settings}", "/v/MODE=fast /v/app.yaml=a: 1", ""},
		{"", "secret: {secretName: db, items: [{key: password, path: a/b}]}", "/v/a/b=pw", ""},
		{"subPath: a", "secret: {secretName: db, items: [{key: password, path: a/b}]}", "/v/b=pw", ""},
		{"subPath: MODE", "configMap: {name: settings}", "/v/.=fast", ""},
		{"", "secret: {secretName: none, optional: true}", "", ""},
		{"", "downwardAPI: {items: [{path: l, fieldRef: {fieldPath: metadata.labels}}]}",
			"/v/l=app=\"a\"\ntier=\"b\"", ""},
		{"", `projected: {sources: [{secret: {name: db}}, {serviceAccountToken: {path: t}},
		  {configMap: {name: kube-root-ca.crt}}]}`, "/v/ca.crt=GATEWAY /v/password=pw /v/t=jwt", ""},
		{"", "configMap: {name: none}", "", "/v: the ConfigMap none is neither in the cluster nor in the input"},
		{"", "secret: {secretName: db, items: [{key: password, path: ../../x}]}", "",
			`/v: its file "../../x" would lie outside it`},
		{"", "secret: {secretName: db, items: [{key: password, path: /x}]}", "",
			`/v: its file "/x" would lie outside it`},
		{"", "hostPath: {path: /}", "",
			"/v: whdev carries only ConfigMap, Secret, projected, downward and emptyDir volumes"},
		{"", "csi: {driver: csi.cert-manager.io}", "/v/ca.crt=CA /v/tls.crt=CERT /v/tls.key=KEY", ""},
	} {
		volumes := "volumes: [{name: v, " + strings.ReplaceAll(test.volume, "\t", " ") + "}]"
		tr := newTrial(t, "volumeMounts: [{name: v, mountPath: /../v, "+test.mount+"}]", volumes)
		expect(t, tr.files(), test.files)
		expect(t, tr.leftOut(), test.leftOut)
	}
}

func TestTheTokenIsMountedUnlessThePodSaysNo(t *testing.T) {
	files := newTrial(t, "", "").translate().Mounts[0].Files
	expect(t, fmt.Sprintf("%s %s %s", files["token"].Data, files["ca.crt"].Data, files["namespace"].Data),
		"jwt GATEWAY shop")
	expect(t, fmt.Sprint(newTrial(t, "", "automountServiceAccountToken: false").translate().Mounts), "[]")
}

func certificateFor(t *testing.T, host string) string {
	t.Helper()
	ca, err := certs.LoadCA(t.TempDir(), time.Now())
	if err != nil {
		t.Fatal(err)
	}
	pair, err := ca.Issue(time.Now(), host)
	if err != nil {
		t.Fatal(err)
	}
	return string(pair.CertPEM)
}

func TestWhichSecretIsTheServingCertificate(t *testing.T) {
	mounting := func(args string, paths ...string) *trial {
		var mounts, volumes []string
		for i, path := range paths {
			mounts = append(mounts, fmt.Sprintf("{name: v%d, mountPath: %s}", i, path))
			volumes = append(volumes, fmt.Sprintf("{name: v%d, secret: {secretName: s%[1]d}}", i))
		}
		return newTrial(t, "args: ["+args+"], volumeMounts: "+list(mounts...), "volumes: "+list(volumes...))
	}
	const standard = "%[1]s/ca.crt=CA %[1]s/tls.crt=CERT %[1]s/tls.key=KEY"

	// Manifests have neither of kubebuilder's two.
	tr := mounting("--metrics-cert-path=/tmp/metrics-certs", "/tmp/metrics-certs", controllerRuntimeDir)
	args, _ := tr.args()
	expect(t, tr.files()+args, fmt.Sprintf(standard, controllerRuntimeDir))

	// An installed one is known by its name, whatever its keys are called. Its own key stays behind.
	tr = mounting("", "/a", "/b-certs")
	tr.has(workload.Secret, "s0", "cert="+certificateFor(t, "hooks.shop.svc"), "key=private", "ca=x", "other=kept")
	expect(t, tr.files(), "/a/ca=CA /a/cert=CERT /a/key=KEY /a/other=kept")
	expect(t, fmt.Sprint(tr.translate().Secrets), "[kept pw]")

	// An absent one gets the files that the arguments ask for.
	tr = mounting("--cert=/certs/cert.pem, --key=/certs/key.pem", "/certs")
	expect(t, tr.files(),
		"/certs/ca.crt=CA /certs/cert.pem=CERT /certs/key.pem=KEY /certs/tls.crt=CERT /certs/tls.key=KEY")

	// A client's certificate, and a Secret that only has such a name, stay as they are.
	tr = mounting("", "/webhook-tls", "/webhook-certs")
	clients := certificateFor(t, "client")
	tr.has(workload.Secret, "s0", "tls.crt="+clients)
	tr.has(workload.Secret, "s1", "password=a")
	expect(t, tr.files(), "/webhook-certs/password=a /webhook-tls/tls.crt="+clients)
}

func TestASecretIsNotTakenForTheServingOneOnAWeakGuess(t *testing.T) {
	const mounts = "volumeMounts: [{name: a, mountPath: /a}, {name: b, mountPath: /b}]"
	for _, secrets := range [][2]string{
		{"secretName: cacerts", "secretName: own-tls, optional: true"},
		{"secretName: one-tls", "secretName: other-tls"},
	} {
		volumes := fmt.Sprintf("volumes: [{name: a, secret: {%s}}, {name: b, secret: {%s}}]", secrets[0], secrets[1])
		expect(t, newTrial(t, mounts, volumes).files(), "")
	}
}

func TestAFileWithKeyAndCertificateGetsBoth(t *testing.T) {
	tr := newTrial(t, "volumeMounts: [{name: a, mountPath: /a}]", "volumes: [{name: a, secret: {secretName: s}}]")
	const key = "-----BEGIN " + "PRIVATE KEY-----\nAA==\n-----END " + "PRIVATE KEY-----\n"
	tr.has(workload.Secret, "s", "both.pem="+key+certificateFor(t, "hooks.shop.svc"))
	expect(t, tr.files(), "/a/both.pem=KEYCERT")
}

func TestAPairThatAnInitContainerWouldMakeIsSupplied(t *testing.T) {
	const container = "args: [--key=/gen/server.key], volumeMounts: [{name: a, mountPath: /gen}]"
	const volumes = "volumes: [{name: a, emptyDir: {}}]"
	expect(t, newTrial(t, container, volumes).files(), "")
	tr := newTrial(t, container, volumes+", initContainers: [{name: i, volumeMounts: [{name: a, mountPath: /out}]}]")
	expect(t, tr.files(), "/gen/ca.crt=CA /gen/server.key=KEY /gen/tls.crt=CERT /gen/tls.key=KEY")
}

func TestAProcessThatMayWriteNothingGetsNoKubeconfigOfThePods(t *testing.T) {
	tr := newTrial(t, "volumeMounts: [{name: a, mountPath: /a}]", "volumes: [{name: a, secret: {secretName: s}}]")
	const kubeconfig = "{clusters: [{name: a}], users: [{name: a, user: {token: t}}]}"
	tr.has(workload.Secret, "s", "config="+kubeconfig, "other=clusters")
	expect(t, tr.files(), "/a/config="+kubeconfig+" /a/other=clusters")
	tr.local.IsDryRun = true
	expect(t, tr.files(), "/a/other=clusters")
	expect(t, strings.Split(tr.leftOut(), ",")[0], "config in the Secret s: it is a kubeconfig")
}
