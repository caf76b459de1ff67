package harness

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

// Installed is a real webhook pod behind the Service "webhook" in a user's namespace.
type Installed struct {
	Namespace string
	Identity
}

// ClientConfig writes that field.
func (i Installed) ClientConfig(path string) string {
	const form = "clientConfig: {caBundle: %s, service: {name: webhook, namespace: %s, path: %s}}"
	return fmt.Sprintf(form, i.Bundle, i.Namespace, path)
}

// StartPod runs a script in busybox, and waits until it runs.
func (u *User) StartPod(name, labels, script string) {
	u.Helper()
	pod := fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %s, labels: {%s}}
spec:
  terminationGracePeriodSeconds: 0
  volumes: [{name: work, emptyDir: {}}, {name: tls, secret: {secretName: tls, optional: true}}]
  containers:
  - name: main
    image: busybox:1.37
    command: [sh, -c, %q]
    volumeMounts: [{name: work, mountPath: /work}, {name: tls, mountPath: /tls}]
`, name, labels, script)
	u.Eventually("creating a pod", func() error { return u.Create(pod).Err })
	u.Eventually("the pod runs", func() error { return u.PodIs(u.In("pods/"+name), "Running") })
}

// PodIs is an error unless the pod at a path is in that phase.
func (u *User) PodIs(path, phase string) error {
	got := jsondoc.Get[string](u.Get(path).Object, "status", "phase")
	return Expect(got == phase, "its phase is %q", got)
}

// InstallWebhook runs the program in ./installed. It goes in by exec, so that
// any cluster with busybox will do.
func (u *User) InstallWebhook() Installed {
	u.Helper()
	identity := u.NewIdentity(time.Now(), "webhook."+u.Namespace+".svc")
	const tlsObject = "{apiVersion: v1, kind: Secret, metadata: {name: tls}, stringData: {tls.crt: %q, tls.key: %q}}"
	u.Must(u.Create(fmt.Sprintf(tlsObject, identity.CertPEM, identity.KeyPEM)).Err)
	u.Must(u.Create(Service("webhook", "selector: {app: webhook}, ports: [{port: 443, targetPort: 8443}]")).Err)

	binary := u.buildInstalled()
	u.StartPod("webhook", "app: webhook", "until [ -x /work/run ]; do sleep 0.1; done; exec /work/run /tls")
	receive := fmt.Sprintf("head -c %d >/work/run; chmod +x /work/run; echo done", len(binary))
	shell, err := u.Admin.Pod(u.Namespace, "webhook").Exec(context.Background(), "main", "sh", "-c", receive)
	u.Must(err)
	_, err = shell.Write(binary)
	u.Must(err)
	_, err = io.ReadFull(shell, make([]byte, len("done")))
	u.Must(err)
	u.Must(shell.Close())
	return Installed{Namespace: u.Namespace, Identity: identity}
}

func (u *User) buildInstalled() []byte {
	u.Helper()
	program := filepath.Join(u.TempDir(), "installed")
	u.Shell(fmt.Sprintf(`cd %q
export GOFLAGS=-buildvcs=false GOOS=linux CGO_ENABLED=0
go build -ldflags='-s -w' -o %q ./e2e/harness/installed`, Root(), program))
	binary, err := os.ReadFile(program)
	u.Must(err)
	return binary
}
