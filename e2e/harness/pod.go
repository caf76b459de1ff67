package harness

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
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
	return fmt.Sprintf("clientConfig: {caBundle: %s, service: {name: webhook, namespace: %s, path: %s}}", i.Bundle, i.Namespace, path)
}

// StartPod runs a script in busybox, and waits until it runs.
func (u *User) StartPod(name, labels, script string) {
	u.Helper()
	u.Eventually("creating a pod", func() error {
		return u.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {%s}}, spec: {terminationGracePeriodSeconds: 0,
  volumes: [{name: work, emptyDir: {}}, {name: tls, secret: {secretName: tls, optional: true}}],
  containers: [{name: main, image: "busybox:1.37", command: [sh, -c, %q], volumeMounts: [{name: work, mountPath: /work}, {name: tls, mountPath: /tls}]}]}}`,
			name, labels, script)).Err
	})
	u.Eventually("the pod runs", func() error {
		phase := jsondoc.Get[string](u.Get(u.In("pods/"+name)).Object, "status", "phase")
		return Expect(phase == "Running", "it is %s", phase)
	})
}

// InstallWebhook runs the program in ./installed. It goes in by exec, so that
// any cluster with busybox will do.
func (u *User) InstallWebhook() Installed {
	u.Helper()
	installed := Installed{u.Namespace, u.NewIdentity(time.Now(), "webhook."+u.Namespace+".svc")}
	program := filepath.Join(u.TempDir(), "installed")
	u.Shell(fmt.Sprintf("cd %q; GOFLAGS=-buildvcs=false GOOS=linux CGO_ENABLED=0 go build -ldflags='-s -w' -o %q ./e2e/harness/installed", Root(), program))
	binary, err := os.ReadFile(program)
	u.Must(err)
	u.Must(u.Create(fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: tls}, stringData: {tls.crt: %q, tls.key: %q}}", installed.CertPEM, installed.KeyPEM)).Err)
	u.Must(u.Create("{apiVersion: v1, kind: Service, metadata: {name: webhook}, spec: {selector: {app: webhook}, ports: [{port: 443, targetPort: 8443}]}}").Err)
	u.StartPod("webhook", "app: webhook", "until [ -x /work/run ]; do sleep 0.1; done; exec /work/run /tls")
	shell, err := u.Admin.Pod(u.Namespace, "webhook").Exec(context.Background(), "main",
		"sh", "-c", fmt.Sprintf("head -c %d >/work/run; chmod +x /work/run; echo done", len(binary)))
	u.Must(err)
	_, err = shell.Write(binary)
	u.Must(err)
	_, err = io.ReadFull(shell, make([]byte, len("done")))
	u.Must(err)
	u.Must(shell.Close())
	return installed
}

// AwaitInstalled waits until a request of the user's meets the installed webhook.
func (u *User) AwaitInstalled() {
	u.Helper()
	u.Eventually("the installed webhook answers", func() error {
		got := u.Try(ConfigMap("first")).String()
		return Expect(strings.Contains(got, `"installed":"yes"`), "got %s", got)
	})
}
