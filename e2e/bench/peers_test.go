//go:build bench

package bench

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
)

// startWebhook decodes each request and patches a label in. It is the same for every peer.
func startWebhook(u *h.User) (address string, ca []byte) {
	patch := base64.StdEncoding.EncodeToString([]byte(h.Add("/metadata/labels/by", `"laptop"`)))
	identity := u.NewIdentity(time.Now(), "ssh."+u.Namespace+".svc")
	server := u.ServeAs(identity, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review struct{ Request struct{ UID string } }
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		const form = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview",` +
			`"response":{"uid":%q,"allowed":true,"patchType":"JSONPatch","patch":%q}}`
		_, _ = fmt.Fprintf(w, form, review.Request.UID, patch)
	}))
	ca, err := base64.StdEncoding.DecodeString(identity.Bundle)
	u.Must(err)
	return strings.TrimPrefix(server.URL, "https://"), ca
}

func clusterIP(u *h.User, namespace, service string) string {
	found := u.Get("/api/v1/namespaces/" + namespace + "/services/" + service)
	return jsondoc.Get[string](found.Object, "spec", "clusterIP") + ":443"
}

// hookFor writes a webhook for the pods that podVia writes for a peer.
func hookFor(peer, name string, fields ...string) string {
	selector := "objectSelector: {matchLabels: {via: " + peer + "}}"
	return h.Hook(name, append(fields, h.Rules("", "pods", "CREATE"), selector)...)
}

// startWhdev runs it with its defaults, its output going to a file. It takes pods labelled via=whdev.
func startWhdev(u *h.User, to string) (*h.Up, endpoint) {
	u.Write("hooks.yaml", h.Configuration("Mutating", "bench", hookFor("whdev", "bench")))
	command := u.Command(u.Context(), u.Binary, "up", "-f", "hooks.yaml", "--to", to)
	output, err := os.Create(filepath.Join(u.Dir, "output"))
	u.Must(err)
	command.Stdout = output
	command.Cancel = nil
	up := u.StartCommand(command)
	run := strings.Fields(up.Await("is ready"))[1]
	copied, err := kube.Get[webhook.Configuration](u.Context(), u.Admin, h.Mutating+"/bench--whdev-"+run)
	u.Must(err)
	config := copied.Webhooks[0].ClientConfig
	if config.Service == nil {
		address, err := url.Parse(*config.URL)
		u.Must(err)
		return up, endpoint{URL: *config.URL, Address: address.Host, CA: config.CABundle}
	}
	up.Ready.Run = run
	return up, endpoint{
		URL:     "https://" + webhook.ServiceHost(config.Service) + *config.Service.Path,
		Address: clusterIP(u, config.Service.Namespace, config.Service.Name),
		CA:      config.CABundle,
		InNode:  true,
	}
}

// startSSH runs Debian's sshd in a pod, and ssh -R to it through kubectl
// port-forward. GatewayPorts is its only setting. It takes pods labelled via=ssh.
func startSSH(u *h.User, to string, ca []byte) endpoint {
	image := "lab.local/sshd:" + u.Namespace
	u.Shell(fmt.Sprintf(`mkdir -p image/etc/ssh image/root/.ssh image/run/sshd image/bin
cp /bin/busybox image/bin/sh
for file in /usr/sbin/sshd $(ls /usr/lib/openssh/sshd-* 2>/dev/null); do
  cp -L --parents $file $(ldd $file | grep -o '/[^ ]*') image
done
printf 'root:x:0:0::/root:/bin/sh\nsshd:x:100:65534::/run/sshd:/bin/sh\n' >image/etc/passwd
echo GatewayPorts yes >image/etc/ssh/sshd_config
ssh-keygen -qt ed25519 -N '' -f image/etc/ssh/ssh_host_ed25519_key
ssh-keygen -qt ed25519 -N '' -f key
cp key.pub image/root/.ssh/authorized_keys
%q image %s '/usr/sbin/sshd -D -e' image`, filepath.Join(h.Root(), "hack", "cluster"), image))
	u.Must(u.Create(h.Service("ssh", "selector: {app: ssh}, ports: [{port: 443, targetPort: 8443}]")).Err)
	u.Must(u.Create(`{apiVersion: v1, kind: Pod, metadata: {name: ssh, labels: {app: ssh}},
  spec: {terminationGracePeriodSeconds: 0, containers: [{name: sshd, image: '` + image + `'}]}}`).Err)
	u.Shell("kubectl wait --for=condition=Ready pod/ssh --timeout=60s; sleep 1")
	port := u.FreePort()
	forward := u.Command(u.Context(), "kubectl", "port-forward", "pod/ssh", port+":22")
	ssh := u.Command(u.Context(), "ssh", "-N", "-F", "none", "-i", "key", "-p", port,
		"-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", "-R", "8443:"+to, "root@127.0.0.1")
	u.StartCommand(forward).Await("Forwarding from")
	u.StartCommand(ssh).Await("known hosts")
	bundle := base64.StdEncoding.EncodeToString(ca)
	const form = "clientConfig: {caBundle: %s, service: {name: ssh, namespace: %s}}"
	clientConfig := fmt.Sprintf(form, bundle, u.Namespace)
	u.Install(h.Configuration("Mutating", u.Namespace, hookFor("ssh", "ssh", clientConfig)))
	u.Eventually("ssh carries a call", func() error {
		answer := u.Try(podVia("ssh"))
		return h.Expect(answer.Label("by") == "laptop", "got %s", answer)
	})
	return endpoint{URL: sshURL(u), Address: clusterIP(u, u.Namespace, "ssh"), CA: ca, InNode: true}
}

// sshURL has the name in the certificate of startWebhook.
func sshURL(u *h.User) string {
	return "https://ssh." + u.Namespace + ".svc/"
}

func podVia(peer string) string {
	return `{apiVersion: v1, kind: Pod, metadata: {name: a, labels: {via: ` + peer + `}},
  spec: {containers: [{name: a, image: a}]}}`
}
